#include "tests/simulation/cluster.h"

#include <algorithm>
#include <utility>

#include "tests/checkpoint/memory_files.h"
#include "tests/simulation/process.h"
#include "tests/simulation/unit.h"

namespace gradsum::simulation {

using ps::Replica;

void Cluster::Line::open(bool first) {
  const auto [own, other] =
      cluster_.network_.connect(host_, cluster_.host_of(to_.shard, to_.replica));
  own->handlers = {handlers_.signal, [this] {
                     hang_up();
                     handlers_.disconnected("its connection ended");
                   }};
  socket_ = own;
  cluster_.unit(to_.shard, to_.replica).admit(peer_, other, first);
  handlers_.connected();
}

Cluster::Cluster(Network& network, Random& random, const ClusterOptions& options,
                 const Program& program)
    : network_(network),
      random_(random),
      options_(options),
      files_(std::make_shared<test::MemoryFiles>()),
      up_(options.servers + options.workers, true),
      units_(options.servers) {
  for (int rank = 0; rank < options.workers; ++rank) {
    processes_.push_back(std::make_unique<Process>(*this, rank, program));
  }
  tick();
}

Cluster::~Cluster() {
  for (int worker = 0; worker < options_.workers; ++worker) crash(options_.servers + worker);
}

void Cluster::log(const std::string& event) const {
  if (!options_.verbose) return;
  const std::chrono::duration<double> time = network_.now().time_since_epoch() - 1h;
  fmt::print("{:8.3f}  {}\n", time.count(), event);
}

Cluster::Unit& Cluster::unit(int shard, int replica) {
  std::unique_ptr<Unit>& place = units_[shard][replica];
  if (!place) place = std::make_unique<Unit>(*this, shard, replica);
  return *place;
}

void Cluster::tick() {
  network_.after(pace_.tick, [this] { tick(); });
  for (int shard = 0; shard < options_.servers; ++shard) {
    for (const int side : {0, 1}) {
      if (units_[shard][side] && !network_.frozen(host_of(shard, side)))
        units_[shard][side]->tick();
    }
  }
  for (int worker = 0; worker < options_.workers; ++worker) {
    if (!network_.frozen(options_.servers + worker)) processes_[worker]->tick();
  }
}

void Cluster::crash(int host) {
  up_[host] = false;
  if (host >= options_.servers) return processes_[host - options_.servers]->crash();
  for (const int side : {0, 1}) {
    const int shard = (host + options_.servers - side) % options_.servers;
    if (const std::unique_ptr<Unit> lost = std::move(units_[shard][side])) lost->crash();
  }
}

void Cluster::retire(int server) {
  for (const int side : {0, 1}) {
    Unit* own = units_[(server + options_.servers - side) % options_.servers][side].get();
    if (own != nullptr) own->drive([&] { own->replica().retire(); });
  }
}

bool Cluster::healthy() const {
  for (const auto& pair : units_) {
    const auto backed = [](const auto& unit) { return unit && unit->replica().backed(); };
    if (options_.replicas > 1 && !(pair[0] && pair[1] && std::ranges::any_of(pair, backed))) {
      return false;
    }
  }
  return std::ranges::all_of(
      processes_, [](const auto& process) { return !process->running() || process->connected(); });
}

bool Cluster::running(int worker) const { return processes_[worker]->running(); }
const std::string& Cluster::error(int worker) const { return processes_[worker]->error(); }
std::uint64_t Cluster::elections() const { return processes_[0]->failovers(); }

std::vector<ps::Shard*> Cluster::copies(int shard) const {
  std::vector<Replica*> replicas;
  for (const std::unique_ptr<Unit>& each : units_[shard]) {
    if (each && each->replica().role() != ps::Role::blank) replicas.push_back(&each->replica());
  }
  std::ranges::sort(replicas, std::greater(),
                    [](const Replica* each) { return std::pair(each->epoch(), each->role()); });
  std::vector<ps::Shard*> shards;
  for (Replica* each : replicas) {
    if (each->epoch() == replicas[0]->epoch()) shards.push_back(&each->shard());
  }
  return shards;
}

}  // namespace gradsum::simulation
