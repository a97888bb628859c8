#include "worker/src/lookup.h"

#include <mutex>
#include <vector>

#include "core/src/ids.h"

namespace gradsum::detail {

bool LookupState::matches(std::span<const std::int64_t> ids) const {
  const std::span<const std::uint32_t> inverse = grouping.inverse();
  const std::span<const std::int64_t> distinct = grouping.distinct();
  if (ids.size() != inverse.size()) return false;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (distinct[inverse[i]] != ids[i]) return false;
  }
  return true;
}

std::vector<std::uint16_t> LookupState::counts() const {
  const std::span<const std::uint32_t> inverse = grouping.inverse();
  std::vector<std::uint16_t> counts(grouping.distinct().size());
  const auto count = [&](std::uint32_t group) {
    if (counts[group] < UINT16_MAX) ++counts[group];
  };
  if (on_gpu) {
    const Tensor groups = on_gpu->groups.inverse.to(Device());
    for (const std::int64_t group : id_span(groups)) count(inverse[group]);
  } else {
    for (const std::uint32_t group : inverse) count(group);
  }
  return counts;
}

/// A message may be a lookup's last owner, and the node's background thread may drop it.
struct LookupPool::Spares {
  /// A step keeps one for each of its tables.
  static constexpr std::size_t count_max = 256;

  std::mutex mutex;
  std::vector<std::unique_ptr<LookupState>> states;
};

LookupPool::LookupPool() : spares_(std::make_shared<Spares>()) {
  spares_->states.reserve(Spares::count_max);
}

std::shared_ptr<LookupState> LookupPool::make(const Tensor& ids, int shards) {
  std::unique_ptr<LookupState> state;
  {
    const std::lock_guard lock(spares_->mutex);
    if (!spares_->states.empty()) {
      state = std::move(spares_->states.back());
      spares_->states.pop_back();
    }
  }
  if (!state) state = std::make_unique<LookupState>();
  Tensor host_ids = ids;
  if (ids.device().is_cuda()) {
    state->on_gpu = {ids.shape(), gpu::backend().group(ids)};
    host_ids = state->on_gpu->groups.distinct.to(Device());
  }
  state->shape = host_ids.shape();
  state->grouping.build(id_span(host_ids));
  state->partition.build(state->grouping.distinct(), shards);
  if (shards > 1) state->grouping.renumber(state->partition.places);
  return {state.release(), [spares = spares_](LookupState* used) {
            std::unique_ptr<LookupState> owned(used);
            owned->on_gpu.reset();
            const std::lock_guard lock(spares->mutex);
            if (spares->states.size() < Spares::count_max)
              spares->states.push_back(std::move(owned));
          }};
}

}  // namespace gradsum::detail
