#include "ps/src/gpu/snapshot.h"

#include <algorithm>
#include <utility>

namespace gradsum::ps {

GpuSnapshot::GpuSnapshot(Source source, std::shared_ptr<void> kept)
    : source_(std::move(source)),
      end_(static_cast<std::uint64_t>(source_.slots.size())),
      kept_(std::move(kept)) {}

GpuSnapshot::Records GpuSnapshot::fetch(std::uint64_t& place, std::size_t count,
                                        std::size_t floats) const {
  const std::int32_t wanted = source_.only_changed ? SlotView::changed : SlotView::live;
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
      if ((flags[i] & wanted) == 0) continue;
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

GpuSnapshot::Records GpuSnapshot::recall(std::uint64_t& place, std::size_t count,
                                         std::size_t floats) const {
  const Records& all = frozen_.value();
  Records out;
  auto i = static_cast<std::size_t>(
      std::ranges::lower_bound(all.slots, static_cast<std::int64_t>(place)) - all.slots.begin());
  for (; i < all.slots.size() && out.ids.size() < count; ++i) {
    out.ids.push_back(all.ids[i]);
    if (!all.stamps.empty()) out.stamps.push_back(all.stamps[i]);
    if (!all.counts.empty()) out.counts.push_back(all.counts[i]);
    const float* row = all.rows.data() + i * source_.floats;
    out.rows.insert(out.rows.end(), row, row + floats);
  }
  place = i < all.slots.size() ? static_cast<std::uint64_t>(all.slots[i]) : end_;
  return out;
}

RowBlock GpuSnapshot::next(std::uint64_t& place, std::size_t count, Detail detail) const {
  if (size() == 0) place = end_;
  const bool with_state = source_.width > 0 && detail == Detail::everything;
  const std::size_t floats =
      detail == Detail::ids ? 0 : (with_state ? source_.floats : source_.width);
  Records some = frozen_ ? recall(place, count, floats) : fetch(place, count, floats);
  return {Array(std::move(some.ids)), Array(std::move(some.rows)), with_state,
          Array(std::move(some.stamps)), Array(std::move(some.counts))};
}

void GpuSnapshot::freeze() {
  std::uint64_t place = 0;
  if (!frozen_) frozen_ = fetch(place, size(), source_.floats);
}

}  // namespace gradsum::ps
