#include "ps/src/gpu/snapshot.h"

#include <algorithm>
#include <utility>

namespace gradsum::ps {

GpuSnapshot::GpuSnapshot(Source source)
    : source_(std::move(source)), end_(static_cast<std::uint64_t>(source_.slots.size())) {}

GpuSnapshot::Records GpuSnapshot::fetch(std::uint64_t& place, std::size_t count,
                                        std::size_t floats) const {
  Records out;
  while (place < end_ && out.slots.size() < count) {
    const std::uint64_t window = std::clamp<std::uint64_t>(count, 1 << 14, 1 << 20);
    const auto begin = static_cast<std::int64_t>(place);
    const auto end = static_cast<std::int64_t>(std::min(end_, place + window));
    const auto words = [&](const Tensor& all) {
      return all.slice(0, begin, end).to_vector<std::int32_t>();
    };
    const std::vector<std::int32_t> flags = words(source_.slots.flags());
    const auto ids = source_.slots.ids().slice(0, begin, end).to_vector<std::int64_t>();
    const auto stamps = source_.clock ? words(source_.slots.stamps()) : decltype(flags)();
    const auto counts = source_.counts.defined() ? words(source_.counts) : decltype(flags)();
    for (std::size_t i = 0; i < flags.size() && out.slots.size() < count; ++i, ++place) {
      if (flags[i] <= source_.link) continue;
      out.slots.push_back(static_cast<std::int32_t>(place));
      out.ids.push_back(ids[i]);
      if (!counts.empty()) out.counts.push_back(counts[i]);
      if (const std::optional<std::uint64_t> clock = source_.clock) {
        out.stamps.push_back(
            *clock - static_cast<std::int32_t>(static_cast<std::uint32_t>(*clock) - stamps[i]));
      }
    }
  }
  if (floats > 0) out.rows = source_.read_rows(out.slots, floats);
  return out;
}

RowBlock GpuSnapshot::next(std::uint64_t& place, std::size_t count, Detail detail) {
  if (size() == 0) place = end_;
  const bool with_state = source_.width > 0 && detail == Detail::everything;
  const std::size_t floats =
      detail == Detail::ids ? 0 : (with_state ? source_.floats : source_.width);
  Records some = fetch(place, count, floats);
  return {Array(std::move(some.ids)), Array(std::move(some.rows)), with_state,
          Array(std::move(some.stamps)), Array(std::move(some.counts))};
}

}  // namespace gradsum::ps
