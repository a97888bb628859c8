#include "examples/train/data/feeder.h"

#include <algorithm>
#include <utility>

namespace gradsum::train {

Feeder::Feeder(Stream& stream, std::int64_t batch_rows, int threads)
    : stream_(stream), batch_rows_(batch_rows), alone_(threads == 1) {
  // A step takes longer than parsing does, so a few threads keep up with it.
  for (int i = 1; i < std::min(threads, 4); ++i) start_task({});
}

bool Feeder::next(Batch& batch) {
  if (alone_) {
    stream_.next(batch_rows_).parse(batch);
    return batch.job_rows > 0;
  }
  if (taken_ == ready_.size()) {
    if (tasks_.empty()) return false;
    Batches spare = std::exchange(ready_, tasks_.front().get());
    tasks_.pop_front();
    taken_ = 0;
    // Tasks start small, so that the first step comes soon. They grow until the steps on one last
    // about as long as reading a window does.
    constexpr std::size_t task_features_max = 1 << 20;
    std::size_t features = 0;
    for (const Batch& each : ready_) features += each.ids.size() + each.size() + 256;
    if (features < task_features_max) task_batches_ = std::max(task_batches_, 2 * ready_.size());
    start_task(std::move(spare));
  }
  std::swap(batch, ready_[taken_++]);
  return true;
}

void Feeder::start_task(Batches spare) {
  std::vector<Share> shares;
  while (shares.size() < task_batches_) {
    Share share = stream_.next(batch_rows_);
    if (share.job_rows == 0) break;
    shares.push_back(std::move(share));
  }
  if (shares.empty()) return;
  const auto parse = [](const std::vector<Share>& all, Batches batches) {
    batches.resize(all.size());
    for (std::size_t i = 0; i < all.size(); ++i) all[i].parse(batches[i]);
    return batches;
  };
  tasks_.push_back(std::async(std::launch::async, parse, std::move(shares), std::move(spare)));
}

}  // namespace gradsum::train
