#include "tests/simulation/cluster.h"

#include <algorithm>
#include <utility>

#include "tests/checkpoint/memory_files.h"
#include "tests/ps/slow_storage.h"
#include "tests/simulation/process.h"
#include "tests/simulation/reader_process.h"

namespace gradsum::simulation {

using ps::Replica;

void Cluster::Exchanger::exchange(std::span<const detail::Transfer> sends,
                                  std::span<const detail::Transfer> receives) {
  Traffic& traffic = cluster_.traffic_;
  for (const auto& [worker, data] : sends) {
    cluster_.parcels_[{rank_, worker}].push_back(data.clone());
    cluster_.processes_[worker]->wake();
    ++traffic.messages;
    (host_of(worker) == host_of(rank_) ? traffic.bytes_within_hosts
                                       : traffic.bytes_between_hosts) +=
        static_cast<std::int64_t>(size_bytes(data));
  }
  for (const detail::Transfer& wanted : receives) {
    std::deque<Tensor>& parcels = cluster_.parcels_[{wanted.worker, rank_}];
    node_.wait_until([&](Clock::duration waited) {
      if (waited > timeout) node_.fail("collective: a worker has not come");
      return !parcels.empty();
    });
    wanted.data.copy_from(parcels.front().reshape(wanted.data.shape()));
    parcels.pop_front();
  }
}

Cluster::Cluster(Network& network, Random& random, const ClusterOptions& options,
                 const Program& program)
    : network_(network),
      random_(random),
      options_(options),
      files_(std::make_shared<test::MemoryFiles>()),
      up_(options.servers + options.workers + 1, true),
      sessions_(options.servers) {
  while (std::ssize(disks_) < options.servers) disks_.push_back(std::make_shared<ps::MemoryDisk>());
  for (int rank = 0; rank < options.workers; ++rank) {
    processes_.push_back(std::make_unique<Process>(*this, rank, program));
  }
  tick();
}

Cluster::~Cluster() {
  reader_.reset();
  for (int worker = 0; worker < options_.workers; ++worker) crash(options_.servers + worker);
}

void Cluster::log(const std::string& event) const {
  if (!options_.verbose) return;
  const std::chrono::duration<double> time = network_.now().time_since_epoch() - 1h;
  fmt::print("{:8.3f}  {}\n", time.count(), event);
}

ps::control::Join Cluster::request_for(int shard, int replica, ps::control::Caller caller) const {
  return {.id = 1,
          .workers = static_cast<std::uint32_t>(options_.workers),
          .shard = static_cast<std::uint32_t>(shard),
          .shards = static_cast<std::uint32_t>(options_.servers),
          .replicas = static_cast<std::uint32_t>(options_.replicas),
          .drops_workers = options_.drop_workers ? 1U : 0U,
          .timeout_ms = std::chrono::milliseconds(timeout).count(),
          .caller = caller,
          .replica = static_cast<std::uint32_t>(replica)};
}

ps::ShardOptions Cluster::shard_options(const ps::control::Join& request) {
  ps::ShardOptions options = {
      .shard = static_cast<int>(request.shard),
      .shards = options_.servers,
      .workers = options_.workers,
      .pool = &pool_,
      .buffers = buffers_,
      .files = files_,
      .memory_bytes_max = options_.limits_memory ? memory_bytes_max : SIZE_MAX,
      .slice_bytes = 512,
      .reserves = options_.limits_memory,
      .replica = static_cast<int>(request.replica),
      .run = request.id,
      .save_interval_ms = options_.save_interval_ms,
      .save_thread = false};
  if (options_.spills) {
    options.spill = {.disk = disks_[host_of(options.shard, options.replica)],
                     .cache_bytes_max = static_cast<std::size_t>(random_.between(100, 2000)),
                     .segment_bytes = 512,
                     .fetch_thread = false};
  }
  if (!options_.slow_storage) return options;
  options.make_storage = ps::SlowStorage::maker([this]() -> ps::RowStorage::Ticket {
    if (random_.one_in(2)) return {};
    return [this, due = network_.now() + random_.up_to(500ms)](bool wait) {
      return wait || network_.now() >= due;
    };
  });
  return options;
}

ps::Session& Cluster::session_for(const ps::control::Join& request) {
  const int server = host_of(static_cast<int>(request.shard), static_cast<int>(request.replica));
  std::unique_ptr<ps::Session>& session = sessions_[server];
  if (session) return *session;
  const auto link = [this, server](const ps::control::Join& other) {
    return std::make_unique<Line>(*this, server, 0, other);
  };
  session = std::make_unique<ps::Session>(
      request, ps::Session::Options{.shard = std::bind_front(&Cluster::shard_options, this),
                                    .link = link,
                                    .log = std::bind_front(&Cluster::log, this),
                                    .now = [this] { return network_.now(); },
                                    .slice_bytes = std::size_t{32} << random_.between(0, 4)});
  return *session;
}

Replica* Cluster::replica(int shard, int side) const {
  const std::unique_ptr<ps::Session>& session = sessions_[host_of(shard, side)];
  return session && side < options_.replicas ? session->replica(shard) : nullptr;
}

void Cluster::start_reader(const ReaderProgram& program) {
  reader_ = std::make_unique<ReaderProcess>(*this, program);
}

void Cluster::seat_reader(int server, std::unique_ptr<ps::Link> link) {
  std::erase_if(reader_seats_, [](const ReaderSeat& seat) { return !seat.link->connected(); });
  ReaderSeat& seat = reader_seats_.emplace_back(ReaderSeat{server, std::move(link)});
  seat.respond = std::make_shared<ps::Respond>([this, &seat](ps::Finding finding) {
    if (options_.bug == Bug::any_moment)
      finding.moment = {.run = 1, .edition = finding.moment.edition};
    seat.link->send(std::move(finding));
  });
  const auto asked = [this, &seat](ps::Signal signal) {
    auto& query = std::get<ps::Query>(signal);
    // This network repeats frames, for the sake of the workers' retries. A reader makes none.
    if (query.call <= seat.latest_call) return;
    seat.latest_call = query.call;
    if (!sessions_[seat.server])
      return (*seat.respond)({query.call, ps::Finding::State::absent, "no job"});
    sessions_[seat.server]->ask(seat.respond, std::move(query), 1);
  };
  seat.link->listen(
      {nullptr, asked, [&seat](const std::string& /*trouble*/, ps::Link::Cause /*cause*/) {
         seat.respond = nullptr;
       }});
}

void Cluster::step() {
  network_.step();
  // A server answers the pulls that it has put off when nothing else is there, which may be later.
  for (int server = 0; server < options_.servers; ++server) {
    const std::unique_ptr<ps::Session>& session = sessions_[server];
    if (session && session->has_pulls() && !network_.frozen(server) && random_.one_in(2))
      session->finish_pulls();
  }
  for (const std::unique_ptr<Process>& process : processes_) {
    if (process->has_news()) process->resume();
  }
  if (reader_) reader_->review();
}

void Cluster::tick() {
  network_.after(timeouts_.tick, [this] { tick(); });
  for (int server = 0; server < options_.servers; ++server) {
    if (!sessions_[server] || network_.frozen(server)) continue;
    sessions_[server]->tick();
    for (const ps::Session::Copy& copy : sessions_[server]->copies()) {
      if (random_.one_in(3)) copy.shard->advance_save();
    }
  }
  for (int worker = 0; worker < options_.workers; ++worker) {
    if (!network_.frozen(options_.servers + worker)) processes_[worker]->tick();
  }
}

void Cluster::crash(int host) {
  up_[host] = false;
  if (host >= options_.servers) return processes_[host - options_.servers]->crash();
  sessions_[host].reset();
  std::erase_if(reader_seats_, [&](const ReaderSeat& seat) { return seat.server == host; });
}

void Cluster::retire(int server) {
  if (sessions_[server]) sessions_[server]->stop();
}

bool Cluster::healthy() const {
  for (int shard = 0; options_.replicas > 1 && shard < options_.servers; ++shard) {
    const Replica* first = replica(shard, 0);
    const Replica* second = replica(shard, 1);
    if (first == nullptr || second == nullptr || !(first->backed() || second->backed()))
      return false;
    // A primary whose job has finished neither gives up a lost backup nor fills a new one.
    if (first->role() == ps::Role::blank || second->role() == ps::Role::blank) return false;
  }
  return std::ranges::all_of(
      processes_, [](const auto& process) { return !process->running() || process->connected(); });
}

bool Cluster::running(int worker) const { return processes_[worker]->running(); }
const std::string& Cluster::error(int worker) const { return processes_[worker]->error(); }
std::uint64_t Cluster::elections() const { return processes_[0]->failovers(); }

std::vector<ps::Shard*> Cluster::copies(int shard) const {
  std::vector<Replica*> replicas;
  for (Replica* each : {replica(shard, 0), replica(shard, 1)}) {
    if (each != nullptr && each->role() != ps::Role::blank) replicas.push_back(each);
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
