#include "worker/src/lookup.h"

#include <mutex>
#include <vector>

#include <algorithm>
#include "core/src/ids.h"

namespace gradsum::detail {

void LookupState::build(const Tensor& ids, int shards, const Grouping::Progress& progress) {
  // One for all of a thread's lookups, so that it stays in the caches.
  thread_local Numbering scratch;
  shape = ids.shape();
  grouping.build(id_span(ids), scratch, progress);
  partition.build(grouping.distinct(), shards);
  if (shards > 1) grouping.renumber(partition.places);
  is_built = true;
}

void LookupState::bring_to_host() {
  if (is_built) return;
  shape = {on_gpu->count()};
  const Tensor distinct = on_gpu->distinct().ids.to(Device());
  grouping.build_distinct(id_span(distinct));
  partition.offsets.assign(on_gpu->offsets().begin(), on_gpu->offsets().end());
  is_built = true;
}

Tensor LookupState::ids() const {
  if (on_gpu) return on_gpu->ids();
  Tensor given = Tensor::empty(shape, DType::int64);
  std::ranges::transform(grouping.inverse(), given.data<std::int64_t>(),
                         [&](std::uint32_t group) { return grouping.distinct()[group]; });
  return given;
}

bool LookupState::matches(const Tensor& given) const {
  if (on_gpu || shape != given.shape()) return false;
  const std::span<const std::int64_t> ids = id_span(given);
  const std::span<const std::uint32_t> inverse = grouping.inverse();
  const std::span<const std::int64_t> distinct = grouping.distinct();
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (distinct[inverse[i]] != ids[i]) return false;
  }
  return true;
}

ps::Array<std::uint16_t> LookupState::counts(const BufferPool& buffers) const {
  const std::span<const std::uint32_t> inverse = grouping.inverse();
  std::shared_ptr<std::byte> memory =
      buffers.allocate(grouping.distinct().size() * sizeof(std::uint16_t));
  const std::span counts(reinterpret_cast<std::uint16_t*>(memory.get()),
                         grouping.distinct().size());
  std::ranges::fill(counts, 0);
  for (const std::uint32_t group : inverse) {
    if (counts[group] < UINT16_MAX) ++counts[group];
  }
  return {std::move(memory), counts};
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

std::shared_ptr<LookupState> LookupPool::make(const Tensor& ids, int shards,
                                              const Grouping::Progress& progress) {
  std::shared_ptr<LookupState> state = blank();
  state->build(ids, shards, progress);
  return state;
}

std::shared_ptr<LookupState> LookupPool::make(std::shared_ptr<const GpuLookup> on_gpu) {
  std::shared_ptr<LookupState> state = blank();
  state->partition.offsets.assign(static_cast<std::size_t>(on_gpu->batch().facts.size() - 1), 0);
  state->on_gpu = std::move(on_gpu);
  return state;
}

std::shared_ptr<LookupState> LookupPool::blank() {
  std::unique_ptr<LookupState> state;
  {
    const std::lock_guard lock(spares_->mutex);
    if (!spares_->states.empty()) {
      state = std::move(spares_->states.back());
      spares_->states.pop_back();
    }
  }
  if (!state) state = std::make_unique<LookupState>();
  return {state.release(),
          [spares = spares_](LookupState* used) {
            std::unique_ptr<LookupState> owned(used);
            owned->on_gpu.reset();
            owned->maker.reset();
            owned->is_built = false;
            const std::lock_guard lock(spares->mutex);
            if (spares->states.size() < Spares::count_max)
              spares->states.push_back(std::move(owned));
          },
          Recycling<LookupState>()};
}

}  // namespace gradsum::detail
