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
  GpuFacts own = {
      static_cast<std::int64_t>(std::hash<std::string>{}(gpu::runtime().identity(device.index())))};
  std::string cause;
  try {
    own.nccl_version = nccl_version();
  } catch (const Error& error) {
    cause = fmt::format(" ({})", error.what());
  }
  std::vector<GpuFacts> all(static_cast<std::size_t>(group.size()), own);
  const auto facts_of = [&](int member) {
    return Tensor::borrow(&all[member], {2}, DType::int64, {});
  };
  group.exchange([&](int /*member*/) { return facts_of(group.self()); }, facts_of);
  const std::optional<std::string> obstacle = nccl_obstacle(group.workers(), all);
  return obstacle && obstacle->ends_with("no NCCL") ? *obstacle + cause : obstacle;
}

std::string name_version(std::int64_t version) {
  return fmt::format("{}.{}.{}", version / 10'000, version / 100 % 100, version % 100);
}

}  // namespace

std::optional<std::string> nccl_obstacle(std::span<const int> workers,
                                         std::span<const GpuFacts> facts) {
  std::map<std::int64_t, int> users;
  for (std::size_t i = 0; i < workers.size(); ++i) {
    if (const auto [user, is_first] = users.emplace(facts[i].gpu, workers[i]); !is_first)
      return fmt::format("workers {} and {} share a GPU", user->second, workers[i]);
  }
  for (std::size_t i = 0; i < workers.size(); ++i) {
    if (facts[i].nccl_version == 0) return fmt::format("worker {} has no NCCL", workers[i]);
    if (facts[i].nccl_version == facts[0].nccl_version) continue;
    return fmt::format("worker {} has NCCL {}, and worker {} has {}", workers[0],
                       name_version(facts[0].nccl_version), workers[i],
                       name_version(facts[i].nccl_version));
  }
  return std::nullopt;
}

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
