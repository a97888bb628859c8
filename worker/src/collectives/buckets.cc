#include "worker/src/collectives/buckets.h"

#include <gradsum/kernels/elementwise.h>

#include <algorithm>
#include <map>

#include "core/src/dtypes.h"
#include "core/src/gpu/memory.h"
#include "worker/src/collectives/dense.h"
#include "worker/src/collectives/reduce.h"

namespace gradsum::detail {
namespace {

/// A tensor that is larger has a bucket of its own.
constexpr std::int64_t bucket_bytes_max = std::int64_t{256} << 20;

void divide_in_place(const Tensor& bucket, double divisor) {
  if (divisor == 1) return;
  divide(bucket, Tensor::full({}, divisor, bucket.dtype(), bucket.device()), {.out = bucket});
}

}  // namespace

BucketSums::BucketSums(const Group& group, std::span<const Tensor> tensors, int divisor)
    : job_(group.job().weak_from_this()), divisor_(divisor), places_(tensors.size()) {
  const gpu::Spillover spillover;
  std::map<DType, std::vector<std::size_t>> kinds;
  for (std::size_t i = 0; i < tensors.size(); ++i)
    kinds[sum_dtype(tensors[i].dtype())].push_back(i);
  for (const auto& [dtype, indices] : kinds) {
    const std::int64_t most = bucket_bytes_max / static_cast<std::int64_t>(element_bytes(dtype));
    for (std::size_t first = 0, end = 0; first < indices.size(); first = end) {
      std::int64_t size = tensors[indices[end++]].size();
      while (end < indices.size() && size + tensors[indices[end]].size() <= most)
        size += tensors[indices[end++]].size();
      const Tensor& bucket =
          buckets_.emplace_back(Tensor::empty({size}, dtype, tensors.front().device()));
      std::int64_t offset = 0;
      for (const std::size_t i : std::span(indices).subspan(first, end - first)) {
        const Tensor& given = tensors[i];
        places_[i] = {bucket.slice(0, offset, offset + given.size()).reshape(given.shape()),
                      given.dtype(), given.device()};
        places_[i].view.copy_from(given);
        offset += given.size();
      }
      divide_in_place(bucket, scale_for(divisor));
    }
  }
  if (group.job().communicator(tensors.front().device()).start_sums(buckets_)) return;
  const std::vector<Tensor> sums = allreduce_among(group, buckets_, 1);
  for (std::size_t i = 0; i < sums.size(); ++i) buckets_[i].copy_from(sums[i]);
}

std::optional<BucketSums> BucketSums::offer(Job& job, const std::string& purpose,
                                            std::span<const Tensor> tensors) {
  if (tensors.empty() || job.workers() == 1) return std::nullopt;
  Group::Intent intent = prepare_allreduce(tensors, Reduce::sum);
  intent.purpose += purpose;
  const std::optional<Group> group = Group::offer(job, "allreduce", std::move(intent));
  if (!group) return std::nullopt;
  return BucketSums(*group, tensors, 1);
}

std::vector<Tensor> BucketSums::finish() {
  const std::shared_ptr<Job> job = job_.lock();
  if (!job) throw Error("allreduce: its job has ended", Error::Kind::job_failed);
  job->finish_sums();
  const gpu::Spillover spillover;
  for (const Tensor& bucket : std::exchange(buckets_, {}))
    divide_in_place(bucket, divisor_ / scale_for(divisor_));
  std::vector<Tensor> sums;
  for (const auto& [view, dtype, device] : places_) sums.push_back(view.astype(dtype).to(device));
  return sums;
}

}  // namespace gradsum::detail
