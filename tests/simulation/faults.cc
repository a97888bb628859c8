#include "tests/simulation/faults.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace gradsum::simulation {

Faults::Faults(Network& network, Random& random, Cluster& cluster, bool wild)
    : network_(network),
      random_(random),
      cluster_(cluster),
      wild_(wild),
      left_(random.between(1, 10)),
      quiet_since_(network.now() - 1s),
      struck_(cluster.options().workers) {
  consider();
}

void Faults::consider() {
  if (left_ == 0) return;
  network_.after(random_.up_to(400ms), [this] { consider(); });
  // News of the last fault, or of the recovery, may still be on its way.
  if (!calm() || !cluster_.healthy()) quiet_since_ = std::max(quiet_since_, network_.now());
  const bool at_start = network_.now() == Clock::time_point(1h);
  if (!(wild_ || at_start || network_.now() - quiet_since_ >= 400ms) || !random_.one_in(6)) return;
  --left_;
  const ClusterOptions& options = cluster_.options();
  const int kind = random_.between(0, 9);
  if (kind < 2 && (wild_ || options.outlives_faults())) {
    network_.break_one();
    lasts("a connection breaks", 200ms, [] {});
  } else if (kind < 4 || (options.replicas == 1 && !wild_)) {
    strike_worker(random_.between(0, options.workers - 1));
  } else {
    strike_server(random_.between(0, options.servers - 1));
  }
}

void Faults::strike_server(int server) {
  if (!cluster_.up(server)) return;
  const Clock::duration time = random_.one_in(2) ? random_.up_to(10s) : 4s + random_.up_to(2s);
  const int hosts = cluster_.options().servers + (wild_ ? cluster_.options().workers : 0);
  const int other = random_.between(0, hosts - 1);
  const std::string name = fmt::format("server {}", server);
  if (cluster_.options().spills && random_.one_in(3)) {
    using enum ps::MemoryDisk::Fault;
    cluster_.set_disk(server, random_.one_in(2) ? error : damage);
    // What it has written meanwhile may be damaged, so it is replaced.
    return lasts(name + " has a failing disk", time, [=, this] {
      cluster_.crash(server);
      cluster_.set_disk(server, none);
      cluster_.replace(server);
    });
  }
  switch (random_.between(0, 5)) {
    case 0:
      network_.freeze(server, true);
      return lasts(name + " freezes", time, [=, this] { network_.freeze(server, false); });
    case 1:
      isolate(server, true);
      return lasts(name + " is cut off", time, [=, this] { isolate(server, false); });
    case 2:
      network_.cut(server, other, true);
      return lasts(fmt::format("{} is cut off from host {}", name, other), time,
                   [=, this] { network_.cut(server, other, false); });
    case 3:
      cluster_.retire(server);
      return lasts(name + " is told to stop", 1s, [=, this] {
        cluster_.crash(server);
        cluster_.replace(server);
      });
    default:
      cluster_.crash(server);
      return lasts(name + " crashes", time, [=, this] { cluster_.replace(server); });
  }
}

void Faults::strike_worker(int worker) {
  const int host = cluster_.options().servers + worker;
  if (!cluster_.running(worker)) return;
  const std::string name = fmt::format("worker {}", worker);
  const bool may_drop = cluster_.options().drop_workers && std::ranges::count(struck_, false) > 1;
  const bool fatal = (may_drop || (wild_ && random_.one_in(4))) && !random_.one_in(3);
  struck_[worker] = struck_[worker] || fatal;
  if (fatal && !random_.one_in(3)) {
    cluster_.crash(host);
    return lasts(name + " crashes", 2s, [] {});
  }
  const Clock::duration time = fatal ? 2 * timeout : random_.up_to(2s);
  if (random_.one_in(2) || (fatal && !wild_)) {
    network_.freeze(host, true);
    return lasts(name + " freezes", time, [=, this] { network_.freeze(host, false); });
  }
  isolate(host, true);
  lasts(name + " is cut off", time, [=, this] { isolate(host, false); });
}

void Faults::isolate(int host, bool parted) {
  const int hosts = cluster_.options().servers + cluster_.options().workers;
  for (int other = 0; other < hosts; ++other) network_.cut(host, other, parted);
}

void Faults::lasts(const std::string& fault, Clock::duration time, std::function<void()> undo) {
  cluster_.log("FAULT: " + fault);
  ++in_force_;
  network_.after(time, [=, this, undo = std::move(undo)] {
    cluster_.log("OVER: " + fault);
    --in_force_;
    quiet_since_ = network_.now();
    undo();
  });
}

}  // namespace gradsum::simulation
