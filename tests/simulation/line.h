#pragma once

#include <utility>

#include "ps/src/replication/router.h"
#include "tests/simulation/cluster.h"

namespace gradsum::simulation {

/// The calling end of a link to a replica, as ps::Line is over TCP.
class Cluster::Line {
 public:
  struct Handlers {
    std::function<void()> connected;
    std::function<void(ps::Signal)> signal;
    std::function<void(const std::string&)> disconnected;
  };

  Line(Cluster& cluster, int host, int peer, ps::Router::Link to, Handlers handlers)
      : cluster_(cluster), host_(host), peer_(peer), to_(to), handlers_(std::move(handlers)) {}

  bool connected() const { return socket_ != nullptr; }
  void open(bool first);

  void call() {
    if (socket_ || calling_) return;
    calling_ = std::make_shared<char>();
    attempt(cluster_.network_.now() + cluster_.pace_.patience);
  }

  void send(const ps::Signal& signal) {
    if (socket_) cluster_.network_.send(socket_, signal);
  }

  void hang_up(bool rude = false) {
    calling_ = nullptr;
    if (socket_) cluster_.network_.close(std::exchange(socket_, nullptr), rude);
  }

 private:
  void attempt(Clock::time_point deadline) {
    Network& network = cluster_.network_;
    network.after(cluster_.random_.up_to(100ms), [=, this, &network,
                                                  live = std::weak_ptr(calling_)] {
      if (live.expired()) return;
      const int target = cluster_.host_of(to_.shard, to_.replica);
      if (network.frozen(host_) || (!network.reaches(host_, target) && network.now() < deadline)) {
        return attempt(deadline);
      }
      calling_ = nullptr;
      network.reaches(host_, target) && cluster_.up(target) ? open(false)
                                                            : handlers_.disconnected("no answer");
    });
  }

  Cluster& cluster_;
  int host_;
  int peer_;
  ps::Router::Link to_;
  Handlers handlers_;
  std::shared_ptr<char> calling_;
  Network::Pointer socket_;
};

}  // namespace gradsum::simulation
