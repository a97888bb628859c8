#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "core/src/fail.h"
#include "ps/src/protocol/frame.h"

// The frames that TCP adds to the messages of workers and shards. docs/wire.md has their bytes.

namespace gradsum::ps::control {

/// The sender has finished, and the end of its stream is no failure.
constexpr std::uint16_t goodbye = 0xff00;
/// Holds a Join. Answered, when it is that job's turn, by `welcome`, or by an Abort.
constexpr std::uint16_t join = 0xff01;
/// Its call number is the job's id.
constexpr std::uint16_t welcome = 0xff02;
/// To a caller that waits for its welcome: the server is saving the job before, and is alive.
constexpr std::uint16_t saving = 0xff03;
/// Hands shared memory over, between any worker and shard. Its call number is a stage of Sharing.
constexpr std::uint16_t share = 0xff04;

/// Who calls: a worker for the first time, a worker again, the shard's other replica, or a reader.
enum class Caller : std::uint32_t { worker, returning, partner, reader };

struct Join {
  /// Whether the job goes on after a broken connection, a lost server or a lost worker.
  bool outlives_faults() const { return replicas > 1 || drops_workers != 0; }

  /// 0 at the job's first shard, which chooses it.
  std::uint64_t id = 0;
  /// Fingerprints of the job's name, and of its servers' ids in order.
  std::uint64_t name = 0;
  std::uint64_t servers = 0;
  std::uint32_t workers = 0;
  /// The called shard's place among those of all servers.
  std::uint32_t shard = 0;
  std::uint32_t shards = 0;
  /// The N of stale:N, or -1 for async.
  std::int32_t slack = 0;

  std::uint32_t replicas = 1;
  std::uint32_t drops_workers = 0;
  std::uint64_t timeout_ms = 0;
  Caller caller = Caller::worker;
  /// Which of the shard's replicas is called.
  std::uint32_t replica = 0;

  /// Where a replica is.
  struct Place {
    /// Among its server's shards, and how many replicas share that one's thread and memory.
    std::uint32_t thread = 0;
    std::uint32_t sharers = 1;
    /// "host:port", ended by a zero.
    std::array<char, 272> address{};
  };
  std::array<Place, 2> places{};
};
static_assert(sizeof(Join) == 64 + 2 * 280);

inline Frame encode_join(const Join& request) {
  const auto bytes = std::as_bytes(std::span(&request, 1));
  return {.kind = join, .fields = {bytes.begin(), bytes.end()}};
}

inline Join decode_join(const Frame& frame) {
  Join request;
  if (frame.kind != join || frame.fields.size() != sizeof request) {
    fail("expected a request to join a job, got a frame of kind {}", frame.kind);
  }
  std::memcpy(&request, frame.fields.data(), sizeof request);
  for (Join::Place& place : request.places) place.address.back() = 0;
  return request;
}

}  // namespace gradsum::ps::control
