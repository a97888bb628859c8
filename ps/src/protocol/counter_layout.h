#pragma once

#include <array>
#include <cstdint>

// The places of the counts in a Counted: one row for the shard, one for each table and one for each
// worker. <gradsum/worker/counters.h> says what they mean.

namespace gradsum::ps {

constexpr std::array<std::int64_t, 12> step_ns_bounds = {
    30'000,     100'000,     300'000,     1'000'000,     3'000'000,     10'000'000,
    30'000'000, 100'000'000, 300'000'000, 1'000'000'000, 3'000'000'000, 10'000'000'000};

namespace shard_count {
/// From `buckets` on: the steps that took up to each bound and more than the one before, and then
/// those that took longer.
enum : std::uint8_t {
  steps,
  step_ns,
  step_ns_max,
  apply_ns,
  buckets,
  size = buckets + step_ns_bounds.size() + 1
};
}  // namespace shard_count

namespace table_count {
enum : std::uint8_t {
  rows,
  waiting_ids,
  evicted_rows,
  memory_bytes,
  pulled_rows,
  pushed_rows,
  pulled_bytes,
  pushed_bytes,
  size
};
}  // namespace table_count

namespace worker_count {
enum : std::uint8_t { steps_last, waited_for_ns, size };
}  // namespace worker_count

}  // namespace gradsum::ps
