#include "worker/src/collectives/mpi_communicator.h"

#include <map>
#include <vector>

#include "core/src/fail.h"
#include "core/src/layout.h"

namespace gradsum::detail {
namespace {

class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(ps::MpiChannel channel, ps::Node& node, std::chrono::milliseconds timeout)
      : channel_(channel), node_(node), timeout_(timeout) {}

  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) override {
    std::map<int, ps::MpiRequests> open;
    try {
      for (const auto& [worker, data] : receives) {
        open[worker].receive(channel_, worker, ps::Tag::collective,
                             {data.bytes(), size_bytes(data)});
      }
      for (const auto& [worker, data] : sends) {
        open[worker].send(channel_, worker, ps::Tag::collective, {data.bytes(), size_bytes(data)});
      }
      node_.wait_until([&](ps::Clock::duration waited) { return advance(open, waited); }, true);
    } catch (const Error& error) {
      node_.abort(error.what());
      for (auto& [worker, requests] : open) requests.cancel();
      abandon(sends);
      abandon(receives);
      throw;
    }
  }

 private:
  bool advance(std::map<int, ps::MpiRequests>& open, ps::Clock::duration waited) const {
    for (auto peer = open.begin(); peer != open.end();) {
      peer = peer->second.test() ? open.erase(peer) : std::next(peer);
    }
    if (open.empty() || waited < timeout_) return open.empty();
    std::vector<int> missing;
    missing.reserve(open.size());
    for (const auto& [worker, requests] : open) missing.push_back(worker);
    fail("collective: waited {} ms for {}", timeout_.count(), ps::name_workers(missing));
  }

  /// MPI cannot call off a transfer that has begun, so its memory is never given back.
  static void abandon(std::span<const Transfer> transfers) {
    static std::mutex mutex;
    static auto& kept = *new std::vector<Transfer>;
    const std::lock_guard lock(mutex);
    kept.insert(kept.end(), transfers.begin(), transfers.end());
  }

  ps::MpiChannel channel_;
  ps::Node& node_;
  std::chrono::milliseconds timeout_;
};

}  // namespace

std::unique_ptr<Communicator> make_mpi_communicator(ps::MpiChannel channel, ps::Node& node,
                                                    std::chrono::milliseconds timeout) {
  return std::make_unique<MpiCommunicator>(channel, node, timeout);
}

}  // namespace gradsum::detail
