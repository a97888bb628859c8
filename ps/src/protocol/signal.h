#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "ps/src/protocol/image.h"
#include "ps/src/protocol/message.h"
#include "ps/src/protocol/reader_messages.h"
#include "ps/src/protocol/row_block.h"

// What workers and replicas say to each other on standalone servers. An epoch has one
// primary, and ends with an election. docs/replication.md has the reasoning.

namespace gradsum::ps {

/// From a worker to the primary, again and again until it is answered.
struct Ask {
  std::uint64_t call = 0;
  /// The worker's earlier calls that still lack their answers. All other answers may be forgotten.
  Array<std::uint64_t> open{};
  Request request{};
};

struct Answer {
  std::uint64_t call = 0;
  Reply reply{};
};

/// From a worker. A replica of an earlier epoch gives up its tables.
struct Report {
  std::uint64_t epoch = 0;
  /// The primary is gone or silent, so the backup should stand for election.
  bool suspects = false;
};

/// From a worker to a candidate. It votes once in each epoch.
struct Vote {
  std::uint64_t epoch = 0;
};

/// A backup has all that was ever acknowledged. A blank replica has not, though it may be filling.
enum class Role : std::uint8_t { blank, backup, primary };

/// From a replica to its workers: when it changes, and as a heartbeat.
struct View {
  std::uint64_t epoch = 0;
  Role role = Role::blank;
  /// It asks for this worker's vote, to go on alone in the next epoch.
  bool candidate = false;
  /// All workers have left.
  bool finished = false;
};

/// A request that the primary has taken.
struct Entry {
  std::int32_t worker = 0;
  Ask ask{};
  /// For a request that only the primary carries out. The request is then left out.
  std::optional<Reply> outcome{};
  /// Of the replies that it caused, by which a backup notices that it has gone another way.
  std::uint64_t digest = 0;
};

/// The replica starts again from nothing. Images, receipts and slices follow, among entries.
struct Begin {};

/// A worker's latest call, and one answer that it may still lack.
struct Receipt {
  std::int32_t worker = 0;
  std::uint64_t latest = 0;
  std::optional<Answer> answer{};
};

/// The last slice has been sent, so the replica is a backup.
struct Whole {};

/// From the primary to the other replica. Indices count up with no gaps.
struct Record {
  using Content = std::variant<Entry, Begin, Image, Receipt, Slice, Whole>;

  std::uint64_t epoch = 0;
  std::uint64_t index = 0;
  Content content{};
};

struct Ack {
  std::uint64_t index = 0;
};

/// A type's place in this list is its number on the wire.
using Signal = std::variant<Ask, Answer, Report, Vote, View, Record, Ack, Query, Finding>;

}  // namespace gradsum::ps
