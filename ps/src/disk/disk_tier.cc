#include "ps/src/disk/disk_tier.h"

#include <malloc.h>
#include <algorithm>
#include <numeric>
#include <utility>

namespace gradsum::ps {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;
/// Heat is halved when the cache's size has been used so many times, which a scan does not reach.
constexpr std::size_t uses_per_halving = 64;

}  // namespace

DiskTier::DiskTier(const SpillOptions& options, MemoryBudget& budget)
    : options_(options),
      budget_(budget),
      reserve_(budget, "the disk tier"),
      logs_{options.disk, options.segment_bytes.value_or(block_floor(
                              std::clamp(budget.bytes_max() / 128, disk_block_bytes, mebibyte)))} {
  const std::size_t limit = budget.bytes_max();
  reserve_.resize(std::clamp(96 * mebibyte, limit / 32, limit / 8));
  budget_.set_cache([this] { fit(); });
}

void DiskTier::fit() {
  // What an index has outgrown, or a table has left, would stay in the heap while rows take its
  // part of the limit.
  const auto [less, more] = std::minmax({budget_.used(), used_at_trim_});
  if (more - less > budget_.bytes_max() / 32) {
    used_at_trim_ = budget_.used();
    ::malloc_trim(0);
  }
  while (make_room(nullptr, 0, [] { return 0; })) {
  }
}

std::future<void> DiskTier::fetch(std::function<void()> read) {
  return options_.fetch_thread ? fetcher_.start(std::move(read))
                               : std::async(std::launch::deferred, std::move(read));
}

std::size_t DiskTier::window_bytes() const {
  return std::min(reserve_.bytes() / 6, 16 * logs_.segment_bytes);
}

// A part of the reserve is for rows, so that a shard whose indexes are at the limit still works.
std::size_t DiskTier::cache_bytes_max() const {
  const std::size_t taken = std::min(budget_.used() + budget_.lent(), budget_.bytes_max());
  return std::min(budget_.bytes_max() - taken + reserve_.bytes() / 8, options_.cache_bytes_max);
}

bool DiskTier::make_room(Table* table, std::size_t cells,
                         const std::function<std::size_t()>& growth) {
  if (has_room(growth())) return false;
  for (Table* each : tables_) each->trim(each == table ? cells : 0);
  return !has_room(growth()) && evict(cache_bytes_ + growth() - cache_bytes_max());
}

bool DiskTier::evict(std::size_t bytes_min) {
  Histogram histogram{};
  for (Table* table : tables_) table->add_to(histogram);
  const std::size_t held = std::reduce(histogram.begin(), histogram.end());
  if (held == 0) return false;
  const std::size_t most = cache_bytes_max();
  std::size_t wanted = std::max(bytes_min, std::min(most / 8, 256 * mebibyte));

  // The rows of a scan are awaited too, and must not take the place of all that are used often.
  constexpr std::size_t heats = Use::scores / 2;
  const std::size_t awaited = std::reduce(histogram.begin() + heats, histogram.end());
  Cutoff cutoff = {.score = 0,
                   .share = 1,
                   .spares_awaited = awaited + wanted <= held / 8 * 5,
                   .halves_heat = uses_ / uses_per_halving >= most};
  if (cutoff.halves_heat) uses_ = 0;
  for (std::size_t heat = 0; heat < heats && !cutoff.spares_awaited; ++heat)
    histogram[heat] += std::exchange(histogram[heats + heat], 0);
  for (; cutoff.score + 1 < Use::scores && histogram[cutoff.score] < wanted; ++cutoff.score)
    wanted -= histogram[cutoff.score];
  if (histogram[cutoff.score] > wanted)
    cutoff.share = static_cast<double>(wanted) / static_cast<double>(histogram[cutoff.score]);
  for (Table* table : tables_) table->evict(cutoff);
  return true;
}

std::optional<std::string> DiskTier::failure() const {
  return failures_ > 0 ? std::optional(failure_) : std::nullopt;
}

void DiskTier::note_failure(const std::string& reason) {
  std::call_once(failing_, [&] { failure_ = reason; });
  ++failures_;
}

}  // namespace gradsum::ps
