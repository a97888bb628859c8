#pragma once

#include <memory>
#include <string>
#include <utility>

#include "tests/simulation/cluster.h"

namespace gradsum::simulation {

/// A Link on the simulated network, as ps::Line is one over TCP.
class Cluster::Line final : public ps::Link {
 public:
  /// The calling end.
  Line(Cluster& cluster, int host, int worker, const ps::control::Join& request)
      : cluster_(cluster), host_(host), worker_(worker), request_(request) {}
  /// The called end.
  Line(Cluster& cluster, int host, Network::Pointer socket) : cluster_(cluster), host_(host) {
    adopt(std::move(socket));
  }
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;
  ~Line() override { hang_up(); }

  /// Connects at once, and calls no handler.
  void open() {
    const auto [own, other] = cluster_.network_.connect(host_, target());
    adopt(own);
    if (request_.caller == ps::control::Caller::reader)
      return cluster_.seat_reader(target(), std::make_unique<Line>(cluster_, target(), other));
    cluster_.session_for(request_).seat(worker_, request_,
                                        std::make_unique<Line>(cluster_, target(), other));
    if (request_.caller == ps::control::Caller::worker)
      request_.caller = ps::control::Caller::returning;
  }

  void call() override {
    if (socket_ || calling_) return;
    calling_ = std::make_shared<char>();
    attempt(cluster_.network_.now() + cluster_.timeouts_.silence);
  }

  bool connected() const override { return socket_ != nullptr; }
  std::string peer() const override { return "simulated"; }

  void send(const ps::Signal& signal) override {
    if (!socket_) return;
    cluster_.network_.send(socket_, signal);
    const auto* record = std::get_if<ps::Record>(&signal);
    if (record == nullptr || cluster_.options_.bug != Bug::early_acknowledgement) return;
    cluster_.network_.after({}, [this, index = record->index, live = std::weak_ptr(open_)] {
      if (!live.expired()) handlers().signal(ps::Ack{index});
    });
  }

  /// A host that has crashed may lose the last of what it has sent.
  void hang_up() override {
    calling_ = open_ = nullptr;
    if (socket_) cluster_.network_.close(std::exchange(socket_, nullptr), !cluster_.up(host_));
  }

 private:
  int target() const {
    return cluster_.host_of(static_cast<int>(request_.shard), static_cast<int>(request_.replica));
  }

  void adopt(Network::Pointer socket) {
    socket_ = std::move(socket);
    open_ = std::make_shared<char>();
    socket_->handlers = {[this](ps::Signal signal) { handlers().signal(std::move(signal)); },
                         [this] {
                           hang_up();
                           handlers().ended("its connection ended", Cause::lost);
                         }};
  }

  void attempt(Clock::time_point deadline) {
    Network& network = cluster_.network_;
    network.after(cluster_.random_.up_to(100ms),
                  [=, this, &network, live = std::weak_ptr(calling_)] {
                    if (live.expired()) return;
                    const bool reaches = network.reaches(host_, target());
                    if (network.frozen(host_) || (!reaches && network.now() < deadline))
                      return attempt(deadline);
                    calling_ = nullptr;
                    if (!reaches || !cluster_.up(target()))
                      return handlers().ended("no answer", Cause::lost);
                    open();
                    handlers().connected();
                  });
  }

  Cluster& cluster_;
  int host_;
  int worker_ = 0;
  ps::control::Join request_;
  /// Events that are still due watch these two.
  std::shared_ptr<char> calling_;
  std::shared_ptr<char> open_;
  Network::Pointer socket_;
};

}  // namespace gradsum::simulation
