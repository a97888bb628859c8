#include "worker/src/prefetch.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "core/src/ids.h"
#include "worker/src/job.h"

namespace gradsum::detail {
namespace {

/// Fewer are deduplicated in less time than it takes to wake a thread.
constexpr std::int64_t helped_ids_min = 16'384;

}  // namespace

Prefetch::Prefetch(Job& job, const RowSource& source, std::shared_ptr<LookupState> lookup)
    : job_(job), source_(source), step_(job.steps()), lookup_(std::move(lookup)) {}

std::shared_ptr<Prefetch> Prefetch::of_lookup(Job& job, const RowSource& source,
                                              std::shared_ptr<LookupState> lookup) {
  auto prefetch = make_recycled<Prefetch>(job, source, std::move(lookup));
  prefetch->bytes_ = prefetch->lookup_->grouping.inverse().size() * source.id_bytes();
  prefetch->run(false);
  return prefetch;
}

std::shared_ptr<Prefetch> Prefetch::of_ids(Job& job, const RowSource& source, const Tensor& ids) {
  auto prefetch = make_recycled<Prefetch>(job, source, job.lookups().blank());
  prefetch->bytes_ = id_span(ids).size() * source.id_bytes();
  prefetch->ids_ = job.allocate(ids.shape(), DType::int64);
  std::ranges::copy(id_span(ids), prefetch->ids_.data<std::int64_t>());
  if (job.helper() == nullptr || ids.size() < helped_ids_min) {
    prefetch->run(false);
    return prefetch;
  }
  prefetch->lookup_->maker = {job.weak_from_this(), prefetch};
  job.helper()->post(prefetch);
  return prefetch;
}

void Prefetch::run(bool late) {
  // No time is left to hide the fetch in, and the rows would only have to be refreshed.
  if (late) source_.ahead = false;
  if (ids_.defined()) {
    const auto found = [&](std::span<const std::int64_t> distinct) {
      if (source_.ahead) calls_.send_first(job_, source_, distinct);
    };
    lookup_->build(ids_, job_.shards(), std::cref(found));
  }
  if (source_.ahead) calls_.send_rest(job_, {job_, source_, lookup_});
}

bool Prefetch::matches(const Tensor& ids) const {
  if (!ids_.defined()) return lookup_->matches(ids);
  return ids_.shape() == ids.shape() && std::ranges::equal(id_span(ids_), id_span(ids));
}

// What a shard has refused to send then, it may send now.
std::optional<DistinctRows> Prefetch::take_rows() try {
  if (!source_.ahead) return std::nullopt;
  for (std::size_t piece = 0; piece < calls_.pieces(); ++piece) calls_.finish(job_, piece);
  return std::move(calls_.rows());
} catch (const Error& error) {
  if (error.kind() != Error::Kind::refused) throw;
  return std::nullopt;
}

void finish_lookup(LookupState& lookup) {
  if (!lookup.maker) return;
  const std::shared_ptr<Job> job = lookup.maker->job.lock();
  const std::shared_ptr<Errand> errand = lookup.maker->errand.lock();
  if (job && errand) job->helper()->finish(*errand);
  if (!job || !lookup.is_built)
    fail("the prefetch that was to make this lookup has failed, or its job has ended");
  lookup.maker.reset();
}

}  // namespace gradsum::detail
