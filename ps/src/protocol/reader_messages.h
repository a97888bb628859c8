#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/protocol/declaration.h"
#include "ps/src/protocol/row_block.h"

// What a reader, which is no member of any job, and the thread of a server say to each other. A
// reader has one Query open on a connection, and a new one takes its place.

namespace gradsum::ps {

/// In place of a worker's rank in the handshake.
constexpr int reader_rank = -1;

/// Where a shard stands. Shards hold the same whole steps exactly if their moments are equal.
struct Moment {
  bool operator==(const Moment&) const = default;

  std::uint64_t run = 0;
  std::uint64_t step = 0;
  /// It grows by one whenever a step is applied, under any consistency.
  std::uint64_t progress = 0;
  /// Of all else that decides the contents: loads, declarations, assigns, and whose steps they
  /// were.
  std::uint64_t digest = 0;
  /// It changes with the description, but for its numbers of rows.
  std::uint64_t edition = 0;
};

/// Some rows of a table, or with no ids the shard's part of a parameter.
struct Read {
  std::string name{};
  Array<std::int64_t> ids{};
  bool stored_only = false;
};

struct Query {
  std::uint64_t call = 0;
  /// As in control::Join. 0 stands for any.
  std::uint64_t job_name = 0;
  std::uint64_t run = 0;
  /// Without one, it asks which shards the thread has.
  std::optional<std::uint32_t> shard{};
  /// It waits until the shard's progress is at least this.
  std::uint64_t progress = 0;
  /// That of the reader's description. For any other, a new one comes.
  std::optional<std::uint64_t> edition{};
  std::vector<Read> reads{};
  /// A table of which the shard takes a snapshot, for this reader's scan.
  std::optional<std::string> scan{};
  /// It only asks for the next so many rows of that scan.
  std::uint32_t scan_rows = 0;
};

struct Description {
  struct Variable {
    Declaration declaration{};
    /// On this shard.
    std::uint64_t stored_rows = 0;
  };

  std::vector<Variable> variables{};
  /// These are for a checkpoint that is served.
  std::string path{};
  std::string lacks{};
  Array<char> metadata{};
  std::vector<std::uint64_t> runs{};
};

/// A thread's whole copy of a shard.
struct Holding {
  std::uint64_t run = 0;
  std::uint32_t shard = 0;
  std::uint32_t shards = 1;
  std::uint64_t epoch = 0;
  bool primary = true;
};

struct Finding {
  enum class State : std::uint8_t {
    whole,
    /// It is in the middle of an assign or a load.
    changing,
    /// The server is saving the job, which has ended, or reading its first checkpoint.
    busy,
    /// The thread does not have that job or shard.
    absent,
    refused,
  };

  std::uint64_t call = 0;
  State state = State::whole;
  /// For the last two.
  std::string reason{};
  /// For a Query with no shard: how many threads the server has, and what this one holds.
  std::uint32_t threads = 0;
  std::vector<Holding> holdings{};
  Moment moment{};
  /// Whether the job has ended, so that the moment stays.
  bool ended = false;
  std::optional<Description> description{};
  /// One for each read, or the scan's next rows, of which there are none at its end.
  std::vector<Slice> slices{};
};

}  // namespace gradsum::ps
