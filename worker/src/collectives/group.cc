#include "worker/src/collectives/group.h"

#include <algorithm>
#include <map>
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

Group::Group(Job& job, const char* operation, const std::function<Intent()>& prepare,
             Ordering ordering)
    : job_(job) {
  if (ordering == Ordering::after_steps) job.settle();
  Intent intent;
  std::optional<Error> mistake;
  try {
    intent = prepare();
    job.require_linkable(intent.gpu);
  } catch (const Error& error) {
    mistake = error;
    intent.purpose = fmt::format("{} wrongly ({})", operation, error.what());
  }
  const auto met = job.ask_one<ps::Met>(
      operation, 0, ps::Meet{std::move(intent.purpose), intent.count, std::move(intent.note)});
  if (mistake) throw Error(*mistake);
  join(operation, met, intent.gpu);
}

std::optional<Group> Group::offer(Job& job, const char* operation, Intent intent) {
  // Long beside the workers' differences in a step, and short beside an evaluation by one of them.
  constexpr std::chrono::milliseconds patience(200);
  if (job.outlives_faults()) return std::nullopt;
  job.require_linkable(intent.gpu);
  ps::Node& node = job.node();
  const ps::Offer offer = {ps::Meet{std::move(intent.purpose), 0, std::move(intent.note)}};
  const std::shared_ptr<const ps::Call> call = node.start(operation, {{0, 0, offer}}, 0);
  bool is_answered = false;
  node.wait_until([&](ps::Clock::duration waited) {
    is_answered = call->done();
    return is_answered || waited > patience;
  });
  if (!is_answered) node.tell({{0, 0, ps::Offer{}}});
  job.complete(*call);
  const auto* met = std::get_if<ps::Met>(&call->replies.front());
  if (met == nullptr) return std::nullopt;
  Group group(job);
  group.join(operation, *met, intent.gpu);
  return group;
}

void Group::join(const char* operation, const ps::Met& met, const Device& gpu) {
  for (int worker = 0; worker < job_.workers(); ++worker) {
    if (!std::ranges::binary_search(met.absent.span(), worker)) workers_.push_back(worker);
  }
  self_ = static_cast<int>(std::ranges::find(workers_, job_.rank()) - workers_.begin());
  if (self_ == size()) fail("{}: server 0 sent a list of workers without this one", operation);
  counts_.assign(met.counts.span().begin(), met.counts.span().end());
  counts_.resize(workers_.size());
  notes_ = met.notes;
  // Here, where every member comes, and not in an exchange that some may have no part in.
  job_.connect(*this, gpu);
}

std::string_view Group::note(int member) const {
  return member < std::ssize(notes_)
             ? std::string_view(notes_[member].data(), notes_[member].size())
             : "";
}

void Group::exchange(const Select& send, const Select& receive) const {
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  // Each member starts with its successor, so that they do not all turn to member 0 first.
  for (int distance = 1; distance < size(); ++distance) {
    const int member = (self_ + distance) % size();
    sends.push_back({member, send(member)});
    receives.push_back({member, receive(member)});
  }
  exchange(std::move(sends), std::move(receives));
}

void Group::exchange(std::vector<Transfer> sends, std::vector<Transfer> receives) const {
  for (std::vector<Transfer>* transfers : {&sends, &receives}) {
    std::erase_if(*transfers, [](const Transfer& each) { return each.data.size() == 0; });
    for (Transfer& each : *transfers) each.worker = workers_[each.worker];
  }
  if (sends.empty() && receives.empty()) return;
  job_.communicator((sends.empty() ? receives : sends).front().data.device())
      .exchange(sends, receives);
}

void Group::allgather(const Select& share) const {
  if (size() == 1) return;
  const auto host_of = [&](int member) { return job_.communicator({}).host_of(workers_[member]); };
  std::map<std::size_t, std::vector<int>> hosts;
  for (int member = 0; member < size(); ++member) hosts[host_of(member)].push_back(member);
  // The member from which `member` gets the share of `owner`.
  const auto source = [&](int owner, int member) {
    const std::vector<int>& neighbours = hosts[host_of(member)];
    const int first = neighbours[owner % neighbours.size()];
    return first == member || host_of(owner) == host_of(member) ? owner : first;
  };
  exchange([&](int member) { return source(self_, member) == self_ ? share(self_) : Tensor(); },
           [&](int owner) { return source(owner, self_) == owner ? share(owner) : Tensor(); });

  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  for (int owner = 0; owner < size(); ++owner) {
    if (host_of(owner) == host_of(self_)) continue;
    if (const int from = source(owner, self_); from != owner) {
      receives.push_back({from, share(owner)});
      continue;
    }
    for (const int neighbour : hosts[host_of(self_)]) {
      if (neighbour != self_) sends.push_back({neighbour, share(owner)});
    }
  }
  exchange(std::move(sends), std::move(receives));
}

}  // namespace gradsum::detail
