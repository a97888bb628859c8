#pragma once

#include <map>
#include <utility>

#include "tests/simulation/line.h"

namespace gradsum::simulation {

/// A replica and its links, as ps::ReplicatedSession has them over TCP.
class Cluster::Unit {
 public:
  Unit(Cluster& cluster, int shard, int side)
      : cluster_(cluster),
        replica_(options_for(cluster, shard, side), cluster.network_.now()),
        partner_(cluster, cluster.host_of(shard, side), ps::Replica::caller, {shard, 1 - side},
                 {[this] { drive([&] { replica_.connected(ps::Replica::called, false); }); },
                  [this](ps::Signal signal) { handle(ps::Replica::called, std::move(signal)); },
                  [this](const std::string& why) {
                    drive([&] { replica_.disconnected(ps::Replica::called, why); });
                  }}) {}

  ps::Replica& replica() { return replica_; }

  void admit(int peer, const Network::Pointer& socket, bool first) {
    socket->handlers = {[=, this](ps::Signal signal) { handle(peer, std::move(signal)); },
                        [=, this] {
                          callers_.erase(peer);
                          drive([&] { replica_.disconnected(peer, "lost a worker's connection"); });
                        }};
    if (const auto old = std::exchange(callers_[peer], socket)) cluster_.network_.close(old);
    drive([&] { replica_.connected(peer, first); });
  }

  void tick() {
    drive([&] { replica_.tick(); });
    if (replica_.wants_link()) partner_.call();
  }

  void crash() {
    partner_.hang_up(true);
    for (const auto& [peer, socket] : callers_) cluster_.network_.close(socket, true);
  }

  void drive(const std::function<void()>& event) {
    replica_.set_time(cluster_.network_.now());
    event();
    for (const auto& [peer, signal] : replica_.take_outputs()) {
      if (peer == ps::Replica::called) {
        signal ? partner_.send(*signal) : partner_.hang_up();
        const auto* record = signal ? std::get_if<ps::Record>(&*signal) : nullptr;
        if (record != nullptr && cluster_.options_.bug == Bug::early_acknowledgement) {
          handle(ps::Replica::called, ps::Ack{record->index});
        }
      } else if (callers_.contains(peer)) {
        signal ? cluster_.network_.send(callers_[peer], *signal)
               : cluster_.network_.close(callers_.extract(peer).mapped());
      }
    }
  }

 private:
  static ps::ReplicaOptions options_for(Cluster& cluster, int shard, int side) {
    const ClusterOptions& options = cluster.options_;
    return {.shard = {.shard = shard,
                      .shards = options.servers,
                      .workers = options.workers,
                      .pool = &cluster.pool_,
                      .buffers = cluster.buffers_,
                      .files = cluster.files_,
                      .slice_bytes = 512,
                      .replica = side},
            .replicas = options.replicas,
            .drops_workers = options.drop_workers,
            .timeout = timeout,
            .slice_bytes = std::size_t{32} << cluster.random_.between(0, 4),
            .log = [&cluster](const std::string& line) { cluster.log(line); }};
  }

  void handle(int peer, ps::Signal signal) {
    drive([&] { replica_.handle(peer, std::move(signal)); });
  }

  Cluster& cluster_;
  ps::Replica replica_;
  Line partner_;
  std::map<int, Network::Pointer> callers_;
};

}  // namespace gradsum::simulation
