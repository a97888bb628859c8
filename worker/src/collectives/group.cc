#include "worker/src/collectives/group.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/src/fail.h"

namespace gradsum::detail {

void Group::Intent::use(const Device& device, const char* operation) {
  if (!device.is_cuda()) return;
  if (gpu.is_cuda() && gpu.index() != device.index()) {
    fail("{}: expected tensors on one GPU, got {} and {}", operation, to_string(gpu),
         to_string(device));
  }
  gpu = device;
}

Group::Group(Job& job, const char* operation, const std::function<Intent()>& prepare, Caches caches)
    : job_(job) {
  job.finish_steps();
  if (caches == Caches::empty) job.settle();
  Intent intent;
  std::optional<Error> mistake;
  try {
    intent = prepare();
    job.require_linkable(intent.gpu);
  } catch (const Error& error) {
    mistake = error;
    intent.purpose = fmt::format("{} wrongly ({})", operation, error.what());
  }
  const std::shared_ptr<const ps::Call> call = job.node().start(
      operation,
      {{.peer = 0,
        .body = ps::Meet{std::move(intent.purpose), intent.count, std::move(intent.note)}}},
      0);
  job.complete(*call);
  if (mistake) throw Error(*mistake);

  if (const auto* met = std::get_if<ps::Met>(&call->replies.front())) met_ = *met;
  self_ = static_cast<int>(std::ranges::find(workers(), job.rank()) - workers().begin());
  if (self_ == size() || counts().size() != workers().size()) {
    fail("{}: server 0 sent a list of workers without this one", operation);
  }
  // Here, where every member comes, and not in an exchange that some may have no part in.
  if (size() > 1) job.communicator(*this, intent.gpu);
}

void Group::exchange(const Select& send, const Select& receive) const {
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  // Each member starts with its successor, so that they do not all turn to member 0 first.
  for (int distance = 1; distance < size(); ++distance) {
    const int member = (self_ + distance) % size();
    if (Tensor data = send(member); data.size() > 0) sends.push_back({workers()[member], data});
    if (Tensor data = receive(member); data.size() > 0)
      receives.push_back({workers()[member], data});
  }
  if (sends.empty() && receives.empty()) return;
  const Device device = (sends.empty() ? receives : sends).front().data.device();
  job_.communicator(*this, device).exchange(sends, receives);
}

}  // namespace gradsum::detail
