#include "worker/src/collectives/device_links.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "core/src/gpu/runtime.h"
#include "worker/src/collectives/group.h"

namespace gradsum::detail {
namespace {

class StagedCommunicator final : public Communicator {
 public:
  explicit StagedCommunicator(Communicator& host) : host_(host) {}

  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) override {
    std::vector<Transfer> out;
    for (std::size_t i = 0; i < sends.size(); ++i) {
      const Tensor& data = sends[i].data;
      const bool repeats = i > 0 && data.address() == sends[i - 1].data.address() &&
                           data.size() == sends[i - 1].data.size();
      out.push_back({sends[i].worker, repeats ? out.back().data : data.to(Device())});
    }
    std::vector<Transfer> in;
    for (const auto& [worker, data] : receives)
      in.push_back({worker, Tensor::empty(data.shape(), data.dtype())});
    host_.exchange(out, in);
    for (std::size_t i = 0; i < in.size(); ++i) receives[i].data.copy_from(in[i].data);
  }

 private:
  Communicator& host_;
};

/// Either all members find one or none does.
std::optional<std::string> obstacle_among(const Group& group, const Device& device) {
  const std::optional<std::string> own = nccl_obstacle();
  const std::size_t gpu = std::hash<std::string>{}(gpu::runtime().identity(device.index()));
  Tensor mine =
      Tensor::from(std::vector<std::int64_t>{static_cast<std::int64_t>(gpu), own ? 1 : 0});
  const Tensor all = mine.broadcast_to({group.size(), 2}).clone();
  group.exchange([&](int /*member*/) { return mine; },
                 [&](int member) { return all.slice(0, member, member + 1); });
  std::optional<std::string> lack;
  std::map<std::int64_t, int> users;
  const auto* facts = all.data<const std::int64_t>();
  for (const int worker : group.workers()) {
    if (const auto [user, is_first] = users.emplace(facts[0], worker); !is_first) {
      return fmt::format("workers {} and {} share a GPU", user->second, worker);
    }
    if (facts[1] != 0) lack = own.value_or(fmt::format("worker {} has no NCCL", worker));
    facts += 2;
  }
  return lack;
}

}  // namespace

std::unique_ptr<Communicator> link_gpus(const Group& group, const Device& device,
                                        Communicator& host) {
  if (const std::optional<std::string> obstacle = obstacle_among(group, device)) {
    if (group.self() == 0) {
      fmt::print(stderr, "gradsum: collectives on GPUs go through the host and not NCCL: {}\n",
                 *obstacle);
    }
    return std::make_unique<StagedCommunicator>(host);
  }
  const bool first = group.self() == 0;
  const Tensor id = first ? new_nccl_id() : Tensor::empty({16}, DType::int64);
  group.exchange([&](int /*member*/) { return first ? id : Tensor(); },
                 [&](int member) { return member == 0 ? id : Tensor(); });
  return make_nccl_communicator({.id = id,
                                 .workers = {group.workers().begin(), group.workers().end()},
                                 .self = group.self(),
                                 .gpu = device.index(),
                                 .timeout = group.job().node().timeout()},
                                group.job().node());
}

}  // namespace gradsum::detail
