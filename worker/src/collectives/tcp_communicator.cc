#include "worker/src/collectives/tcp_communicator.h"

#include <utility>

#include "core/src/layout.h"
#include "worker/src/collectives/group.h"

namespace gradsum::detail {
namespace {

class TcpCommunicator final : public Communicator {
 public:
  TcpCommunicator(ps::Node& node, ps::Reactor& reactor, BufferPool buffers,
                  ps::PeerLinks::Options options)
      : links_(node, reactor, std::move(buffers), std::move(options)) {}

  void connect(const Group& first) override {
    try {
      const auto prepare = [&] {
        return Group::Intent{.purpose = "connect", .note = links_.listen()};
      };
      const Group group(first.job(), "collective", prepare, Ordering::within_step);
      for (int member = 0; member < group.size(); ++member)
        links_.introduce(group.workers()[member], group.note(member));
      if (group.size() < first.size())
        throw Error("collective: a worker was dropped in the middle of it");
    } catch (const Error& error) {
      first.job().node().fail(error.what());
    }
  }

  std::size_t host_of(int worker) const override {
    return std::hash<std::string>{}(links_.host_of(worker));
  }

  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) override {
    links_.exchange(bytes_of(sends), bytes_of(receives));
  }

 private:
  static std::vector<ps::PeerLinks::Transfer> bytes_of(std::span<const Transfer> transfers) {
    std::vector<ps::PeerLinks::Transfer> all;
    for (const auto& [worker, data] : transfers)
      all.push_back({worker, {data.address(), size_bytes(data)}});
    return all;
  }

  ps::PeerLinks links_;
};

}  // namespace

std::unique_ptr<Communicator> make_tcp_communicator(ps::Node& node, ps::Reactor& reactor,
                                                    BufferPool buffers,
                                                    ps::PeerLinks::Options options) {
  return std::make_unique<TcpCommunicator>(node, reactor, std::move(buffers), std::move(options));
}

}  // namespace gradsum::detail
