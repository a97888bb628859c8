#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <utility>

#include "ps/src/protocol/checkpoint_messages.h"

namespace gradsum::ps {

/// Things to do in order, a little at a time: so that no buffer grows with a table, and a shard can
/// answer in between.
class Work {
 public:
  using Run = std::function<void(std::size_t begin, std::size_t end)>;

  /// Has `run` go through `count` items, in order, in batches of at most 256 KiB or one item.
  void add(std::size_t count, std::size_t item_bytes, Run run) {
    if (count == 0) return;
    tasks_.push_back({count, std::max<std::size_t>(item_bytes, 1), std::move(run)});
    extent_.bytes_total += count * tasks_.back().item_bytes;
  }
  void add(std::function<void()> run) {
    add(1, 4096, [run = std::move(run)](std::size_t, std::size_t) { run(); });
  }

  /// Does about `bytes` of it, and returns whether it is all done. A task may add more.
  bool advance(std::size_t bytes) {
    constexpr std::size_t batch_bytes_max = std::size_t{256} << 10;
    while (!tasks_.empty() && bytes > 0) {
      Task& task = tasks_.front();
      const std::size_t batch = std::clamp<std::size_t>(
          std::min(bytes, batch_bytes_max) / task.item_bytes, 1, task.count - done_);
      task.run(done_, done_ + batch);
      bytes -= std::min(bytes, batch * task.item_bytes);
      extent_.bytes += batch * task.item_bytes;
      done_ += batch;
      if (done_ < task.count) continue;
      tasks_.pop_front();
      done_ = 0;
    }
    return tasks_.empty();
  }
  const Extent& extent() const { return extent_; }
  void finish() { advance(SIZE_MAX); }

 private:
  struct Task {
    std::size_t count;
    std::size_t item_bytes;
    Run run;
  };

  std::deque<Task> tasks_;
  std::size_t done_ = 0;
  Extent extent_;
};

}  // namespace gradsum::ps
