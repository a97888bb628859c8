#pragma once

#include <cstdint>
#include <cstring>
#include <vector>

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
/// A shard passes these two on between workers. The call number is the receiver's rank on the way
/// there, and the sender's on the way on. Each `want` is answered by one `piece` with one array.
constexpr std::uint16_t want = 0xff03;
constexpr std::uint16_t piece = 0xff04;

constexpr std::size_t piece_bytes_max = std::size_t{512} << 10;
/// How many pieces a worker may have asked for and not received.
constexpr int wants_max = 8;

struct Join {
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
};
static_assert(sizeof(Join) == 40);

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
  return request;
}

}  // namespace gradsum::ps::control
