#include "ps/src/protocol/placement.h"

#include <algorithm>
#include <numeric>

namespace gradsum::ps {

namespace {

/// With so few shards, counters in memory would wait for each other at nearly every id.
void split_in_two(std::span<const std::int64_t> ids, Partition& partition) {
  std::uint32_t seconds = 0;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    seconds += partition.places[i] = static_cast<std::uint32_t>(shard_of(ids[i], 2));
  }
  partition.offsets = {0, ids.size() - seconds, ids.size()};
  std::uint32_t first = 0;
  auto second = static_cast<std::uint32_t>(partition.offsets[1]);
  for (std::uint32_t& place : partition.places) {
    const std::uint32_t shard = place;
    place = first + shard * (second - first);
    first += 1 - shard;
    second += shard;
  }
}

}  // namespace

void Partition::build(std::span<const std::int64_t> ids, int shards) {
  offsets.assign(static_cast<std::size_t>(shards) + 1, 0);
  if (shards == 1) {
    places.clear();
    offsets[1] = ids.size();
    return;
  }
  places.resize(ids.size());
  if (shards == 2) return split_in_two(ids, *this);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    places[i] = static_cast<std::uint32_t>(shard_of(ids[i], shards));
    ++offsets[places[i] + 1];
  }
  // Each shard's cursor starts at its beginning and stops at its end, where the next one begins.
  std::exclusive_scan(offsets.begin(), offsets.end(), offsets.begin(), std::size_t{0});
  for (std::uint32_t& place : places) place = static_cast<std::uint32_t>(offsets[place + 1]++);
}

Range part_of(std::size_t elements, std::uint32_t table, int shard, int shards) {
  constexpr std::size_t block = 4096;
  const auto count = static_cast<std::size_t>(shards);
  const std::size_t blocks = (elements + block - 1) / block;
  const std::size_t turn = (static_cast<std::size_t>(shard) + count - table % count) % count;
  const auto edge = [&](std::size_t index) {
    return std::min(elements, (blocks * index + count - 1) / count * block);
  };
  return {edge(turn), edge(turn + 1)};
}

}  // namespace gradsum::ps
