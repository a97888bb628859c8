#include "worker/src/collectives/mpi_communicator.h"

#include <map>
#include <vector>

#include "core/src/fail.h"
#include "core/src/layout.h"
#include "worker/src/launch/stopping.h"

namespace gradsum::detail {
namespace {

class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(ps::MpiChannel channel, ps::Node& node, std::vector<std::size_t> hosts)
      : channel_(channel), node_(node), hosts_(std::move(hosts)), stopping_(node, channel.comm) {}

  std::size_t host_of(int worker) const override { return hosts_[worker]; }

  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) override {
    const auto held = node_.hold();
    std::map<int, ps::MpiRequests> open;
    try {
      for (const auto& [worker, data] : receives) {
        open[worker].receive(channel_, worker, ps::Tag::collective,
                             {data.address(), size_bytes(data)});
      }
      for (const auto& [worker, data] : sends) {
        open[worker].send(channel_, worker, ps::Tag::collective,
                          {data.address(), size_bytes(data)});
      }
      const ps::Clock::time_point deadline = ps::Clock::now() + timeout_;
      stopping_.serve_until([&](ps::Backoff& backoff) { return advance(open, backoff, deadline); },
                            true);
    } catch (const std::exception& error) {
      node_.abort(error.what());
      node_.report();
      abort_ranks(channel_.comm);
    }
  }

 private:
  bool advance(std::map<int, ps::MpiRequests>& open, ps::Backoff& backoff,
               ps::Clock::time_point deadline) const {
    for (auto peer = open.begin(); peer != open.end();) {
      if (peer->second.advance()) backoff.reset();
      peer = peer->second.done() ? open.erase(peer) : std::next(peer);
    }
    if (open.empty() || ps::Clock::now() < deadline) return open.empty();
    std::vector<int> missing;
    missing.reserve(open.size());
    for (const auto& [worker, requests] : open) missing.push_back(worker);
    node_.abort(fmt::format("collective: waited {} ms for {}", timeout_.count(),
                            ps::name_workers(missing)));
    return false;
  }

  ps::MpiChannel channel_;
  ps::Node& node_;
  std::vector<std::size_t> hosts_;
  std::chrono::milliseconds timeout_ = node_.timeout();
  Stopping stopping_;
};

}  // namespace

std::unique_ptr<Communicator> make_mpi_communicator(ps::MpiChannel channel, ps::Node& node,
                                                    std::vector<std::size_t> hosts) {
  return std::make_unique<MpiCommunicator>(channel, node, std::move(hosts));
}

}  // namespace gradsum::detail
