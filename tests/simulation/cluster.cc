#include "tests/simulation/cluster.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/replication/router.h"
#include "tests/checkpoint/memory_files.h"
#include "tests/simulation/fiber.h"
#include "worker/src/job.h"
#include "worker/src/launch/relay.h"

namespace gradsum::simulation {

using ps::Replica;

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

/// A replica and its links, as ps::ReplicatedSession has them over TCP.
class Cluster::Unit {
 public:
  Unit(Cluster& cluster, int shard, int side)
      : cluster_(cluster),
        replica_(options_for(cluster, shard, side), cluster.network_.now()),
        partner_(cluster, cluster.host_of(shard, side), Replica::caller, {shard, 1 - side},
                 {[this] { drive([&] { replica_.connected(Replica::called, false); }); },
                  [this](ps::Signal signal) { handle(Replica::called, std::move(signal)); },
                  [this](const std::string& why) {
                    drive([&] { replica_.disconnected(Replica::called, why); });
                  }}) {}

  Replica& replica() { return replica_; }

  void admit(int peer, const Network::Pointer& socket, bool first) {
    socket->handlers = {[=, this](ps::Signal signal) { handle(peer, std::move(signal)); },
                        [=, this] {
                          callers_.erase(peer);
                          drive([&] { replica_.disconnected(peer, ": its connection ended"); });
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
      if (peer == Replica::called) {
        signal ? partner_.send(*signal) : partner_.hang_up();
        const auto* record = signal ? std::get_if<ps::Record>(&*signal) : nullptr;
        if (record != nullptr && cluster_.options_.bug == Bug::early_acknowledgement) {
          handle(Replica::called, ps::Ack{record->index});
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
  Replica replica_;
  Line partner_;
  std::map<int, Network::Pointer> callers_;
};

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

/// A worker's process: its router, and the program on a fiber.
class Cluster::Process final : public ps::Transport {
 public:
  Process(Cluster& cluster, int rank, Program program)
      : cluster_(cluster),
        rank_(rank),
        router_(routes(), now()),
        fiber_([this, program = std::move(program)] { run(program); }) {
    for (int shard = 0; shard < cluster.options_.servers; ++shard) {
      for (int side = 0; side < cluster.options_.replicas; ++side) add_line({shard, side});
    }
    for (Line& line : lines_) line.open(true);
    wake();
  }

  bool running() const { return !fiber_.ended(); }
  const std::string& error() const { return error_; }
  bool connected() const { return std::ranges::all_of(lines_, &Line::connected); }

  void tick() {
    if (!running()) return;
    for (Line& line : lines_) line.call();
    drive([&] { router_.tick(); });
    wake();
  }

  void crash() {
    for (Line& line : lines_) line.hang_up(true);
    if (running()) fiber_.resume();
  }

  void send(ps::Message message) override {
    auto& request = std::get<ps::Envelope<ps::Request>>(message);
    if (const auto* step = std::get_if<ps::Step>(&request.body)) plant_bug(request, *step);
    drive([&] { router_.request(std::move(request)); });
  }
  std::optional<ps::Message> receive() override {
    if (!cluster_.up(host())) fail("killed");
    if (forged_) return *std::exchange(forged_, std::nullopt);
    return router_.take_reply();
  }
  bool busy() const override { return false; }
  void pause(ps::Backoff& /*backoff*/) override {
    if (!router_.has_reply()) fiber_.yield();
  }
  std::uint64_t failovers() const override { return router_.elections(); }
  Clock::time_point now() const override { return cluster_.network_.now(); }

 private:
  int host() const { return cluster_.options_.servers + rank_; }
  std::function<void(const std::string&)> logger() {
    return [this](const std::string& line) {
      cluster_.log(fmt::format("worker {}: {}", rank_, line));
    };
  }

  ps::RouterOptions routes() {
    ps::RouterOptions options = {.timeout = timeout, .log = logger()};
    for (int shard = 0; shard < cluster_.options_.servers; ++shard) {
      std::vector<std::string>& names = options.servers.emplace_back();
      for (int side = 0; side < cluster_.options_.replicas; ++side) {
        names.push_back(fmt::format("server {}", cluster_.host_of(shard, side)));
      }
    }
    return options;
  }

  void add_line(ps::Router::Link link) {
    lines_.emplace_back(cluster_, host(), rank_, link,
                        Line::Handlers{[=, this] { drive([&] { router_.connected(link); }); },
                                       [=, this](ps::Signal signal) {
                                         drive([&] { router_.handle(link, std::move(signal)); });
                                       },
                                       [=, this](const std::string& why) {
                                         drive([&] { router_.disconnected(link, why); });
                                       }});
  }

  void plant_bug(const ps::Envelope<ps::Request>& request, const ps::Step& step) {
    if (step.number != 3 || request.peer != 0) return;
    if (cluster_.options_.bug == Bug::early_answer) forged_ = {0, request.call, ps::Done{}};
    if (cluster_.options_.bug == Bug::repeated_gradient && rank_ == 0) {
      for (ps::Shard* copy : cluster_.copies(0)) {
        ps::Shard::Outbox ignored;
        copy->handle({0, 0, ps::Flush{step.updates}}, ignored);
      }
    }
  }

  void drive(const std::function<void()>& event) {
    router_.set_time(now());
    event();
    for (const auto& [link, signal] : router_.take_outputs()) {
      lines_[link.shard * cluster_.options_.replicas + link.replica].send(signal);
    }
    if (router_.has_reply()) wake();
  }

  void wake(Clock::duration delay = {}) {
    cluster_.network_.after(delay, [this] {
      if (running() && !cluster_.network_.frozen(host())) fiber_.resume();
    });
  }

  void run(const Program& program) {
    const ClusterOptions& options = cluster_.options_;
    ps::Node node(*this,
                  ps::ClientOptions{std::vector<std::string>(options.servers, "a server"), timeout,
                                    std::size_t{1} << 20, options.drop_workers, logger()},
                  std::nullopt, "");
    const auto compute = [&](Clock::duration time) {
      wake(time);
      node.wait_until([&](Clock::duration waited) { return waited >= time; });
    };
    try {
      const auto job = std::make_shared<detail::Job>(
          detail::JobOptions{.rank = rank_,
                             .workers = options.workers,
                             .shards = options.servers,
                             .consistency = options.consistency,
                             .standalone = true,
                             .drop_workers = options.drop_workers},
          node, cluster_.pool_, cluster_.buffers_,
          detail::make_relay(node, cluster_.buffers_, rank_, options.servers));
      Worker worker(job);
      program(worker, compute);
      // As a rank of mpirun does.
      node.wait_until([&](Clock::duration /*waited*/) { return router_.finished(); });
    } catch (const Error& error) {
      error_ = error.what();
      node.abort(error_);
    }
    logger()(error_.empty() ? "has finished" : error_);
    for (Line& line : lines_) line.hang_up();
  }

  Cluster& cluster_;
  int rank_;
  ps::Router router_;
  std::deque<Line> lines_;
  Fiber fiber_;
  std::string error_;
  std::optional<ps::Envelope<ps::Reply>> forged_;
};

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
