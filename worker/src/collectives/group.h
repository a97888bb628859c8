#pragma once

#include <gradsum/core/tensor.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

#include <optional>
#include "worker/src/collectives/collectives.h"
#include "worker/src/job.h"

namespace gradsum::detail {

/// The workers that take part in one collective: those that have not left. They are its members,
/// numbered from 0 in rank order.
class Group {
 public:
  /// What a worker brings to the meeting.
  struct Intent {
    /// Must be the same on all workers.
    std::string purpose;
    std::int64_t count = 0;
    /// The GPU that its tensors are on, if any are.
    Device gpu{};
    /// Every member learns the count and the note of every other.
    std::string note{};

    /// Notes where a tensor is. Throws Error if that makes two GPUs.
    void use(const Device& device, const char* operation);
  };

  /// Meets the other workers at the first shard, which knows who has left and who is late. If their
  /// purposes differ, or `prepare` throws Error on any of them, it throws on all, and no data has
  /// moved.
  Group(Job& job, const char* operation, const std::function<Intent()>& prepare,
        Ordering ordering = Ordering::after_steps);
  /// A meeting that the others need not come to, as ps::Offers explains. If there is one, all
  /// workers are its members.
  static std::optional<Group> offer(Job& job, const char* operation, Intent intent);

  Job& job() const { return job_; }
  int size() const { return static_cast<int>(workers_.size()); }
  /// This worker's member number.
  int self() const { return self_; }
  std::span<const std::int32_t> workers() const { return workers_; }
  std::span<const std::int64_t> counts() const { return counts_; }
  std::string_view note(int member) const;

  /// Tensors by member; absent ones stand for no transfer. Those of one exchange have one device.
  using Select = std::function<Tensor(int member)>;
  /// Sends `send(member)` to every other member and receives `receive(member)` from it.
  void exchange(const Select& send, const Select& receive) const;
  /// The same for lists, whose transfers name members and not workers.
  void exchange(std::vector<Transfer> sends, std::vector<Transfer> receives) const;
  /// Every member has filled `share(self())`, and gets all other shares. Each of them crosses to
  /// another host only once, and is passed on there.
  void allgather(const Select& share) const;

 private:
  explicit Group(Job& job) : job_(job) {}
  void join(const char* operation, const ps::Met& met, const Device& gpu);

  Job& job_;
  std::vector<std::int32_t> workers_;
  std::vector<std::int64_t> counts_;
  std::vector<ps::Array<char>> notes_;
  int self_ = 0;
};

}  // namespace gradsum::detail
