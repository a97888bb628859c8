#include "ps/src/replication/session.h"

#include <algorithm>

namespace gradsum::ps {
namespace {

std::string consistency_of(const control::Join& job) {
  return to_string(Consistency{job.slack < 0, static_cast<std::uint32_t>(std::max(job.slack, 0))});
}

std::string faults_of(const control::Join& job) {
  return fmt::format("replicas={} and drop_workers={}", job.replicas, job.drops_workers != 0);
}

}  // namespace

template <class Event>
void Session::drive(Unit& unit, const Event& event) {
  if (job_.outlives_faults()) unit.replica.set_time(options_.now());
  std::invoke(event, unit.replica);
  for (const auto& [peer, signal] : unit.replica.outputs()) {
    if (const std::unique_ptr<Link>& link = unit.link(peer))
      signal ? link->send(*signal) : link->hang_up();
  }
  unit.replica.outputs().clear();
  review();
}

std::optional<std::string> Session::conflict(int worker, const control::Join& request) const {
  const auto differ = [&](const char* what, const auto& first, const auto& second) {
    return fmt::format("worker {} has {}{}, but worker {} has {}", first_worker_, what, first,
                       worker, second);
  };
  if (request.workers != job_.workers) return differ("size ", job_.workers, request.workers);
  if (request.replicas != job_.replicas || request.drops_workers != job_.drops_workers)
    return differ("", faults_of(job_), faults_of(request));
  const auto unit = units_.find(request.shard);
  const bool has_place =
      unit != units_.end() || units_.size() < job_.places.at(job_.replica).sharers;
  if (request.servers != job_.servers || request.shards != job_.shards || !has_place) {
    return fmt::format("workers {} and {} list different servers, or the same in another order",
                       first_worker_, worker);
  }
  if (request.slack != job_.slack)
    return differ("consistency ", consistency_of(job_), consistency_of(request));
  if (job_.outlives_faults() && request.timeout_ms != job_.timeout_ms)
    return differ("timeout_ms ", job_.timeout_ms, request.timeout_ms);
  if (request.caller == control::Caller::worker && unit != units_.end() &&
      unit->second.seats[worker].came) {
    return fmt::format("two workers have rank {}", worker);
  }
  return std::nullopt;
}

void Session::seat(int worker, const control::Join& request, std::unique_ptr<Link> link) {
  if (first_worker_ < 0) first_worker_ = worker;
  Unit& unit = unit_for(request);
  const bool first = request.caller == control::Caller::worker;
  const int peer = request.caller == control::Caller::partner ? Replica::incoming : worker;
  if (first) unit.seats[worker].came = true;
  attach(unit, peer, std::move(link));
  drive(unit, [&](Replica& replica) { replica.connected(peer, first); });
  call_other(unit);
}

Session::Unit& Session::unit_for(const control::Join& request) {
  if (units_.contains(request.shard)) return units_.at(request.shard);
  control::Join own = request;
  own.id = job_.id;
  const ReplicaOptions options = {.shard = options_.shard(own),
                                  .replicas = static_cast<int>(request.replicas),
                                  .drops_workers = request.drops_workers != 0,
                                  .timeout = std::chrono::milliseconds(request.timeout_ms),
                                  .slice_bytes = options_.slice_bytes,
                                  .log = options_.log};
  Unit& unit = units_.try_emplace(request.shard, options, options_.now()).first->second;
  own.caller = control::Caller::partner;
  own.replica = 1 - request.replica;
  if (request.replicas > 1) attach(unit, Replica::outgoing, options_.link(own));
  return unit;
}

void Session::attach(Unit& unit, int peer, std::unique_ptr<Link> link) {
  link->listen({[this, &unit, peer] {
                  drive(unit, [&](Replica& replica) { replica.connected(peer, false); });
                },
                std::bind_front(&Session::handle, this, std::ref(unit), peer),
                std::bind_front(&Session::lose, this, std::ref(unit), peer)});
  unit.link(peer) = std::move(link);
}

void Session::handle(Unit& unit, int peer, Signal signal) {
  const auto* ask = std::get_if<Ask>(&signal);
  const bool first_call = ask != nullptr && !std::exchange(unit.asked, true);
  const bool aborts = ask != nullptr && std::holds_alternative<Abort>(ask->request);
  drive(unit, [&](Replica& replica) {
    replica.handle(peer, std::move(signal));
    if (peer >= 0 && !job_.outlives_faults() && (aborts || replica.shard().state_of(peer).left))
      unit.seats[peer].gone = true;
  });
  // So that the job's first call need not wait for a tick.
  if (first_call) call_other(unit);
}

void Session::lose(Unit& unit, int peer, const std::string& trouble, Link::Cause cause) {
  std::string reason = trouble.empty() ? "it has hung up" : trouble;
  if (peer >= 0) {
    const std::string name = fmt::format("worker {} ({})", peer, unit.link(peer)->peer());
    reason = cause == Link::Cause::out_of_memory
                 ? starvation(fmt::format("the server of shard {}", job_.shard), trouble, name)
                 : fmt::format("lost {}: {}", name,
                               trouble.empty() ? "it disconnected without leaving" : trouble);
    // A worker would only send a bad signal again. The job fails before the link is closed, so that
    // a worker that was frozen reads the true reason when it wakes.
    const bool fatal = !job_.outlives_faults() && !unit.seats[peer].gone;
    if (fatal || cause != Link::Cause::lost)
      drive(unit, [&](Replica& replica) { replica.fail(reason); });
  }
  unit.link(peer)->hang_up();
  drive(unit, [&](Replica& replica) { replica.disconnected(peer, reason); });
}

void Session::ask(const std::shared_ptr<Respond>& reader, Query query, std::uint32_t threads) {
  Finding finding = {.call = query.call, .threads = threads};
  for (auto& [shard, unit] : units_) {
    Replica& replica = unit.replica;
    if (!replica.is_readable()) continue;
    if (query.shard == shard) {
      replica.shard().ask(reader, std::move(query), concluded());
      // A job that has ended keeps its rows, for its final save.
      return concluded() ? void(replica.shard().check_disk()) : drive(unit, &Replica::check_shard);
    }
    finding.holdings.push_back(
        {job_.id, shard, job_.shards, replica.epoch(), replica.role() == Role::primary});
  }
  if (query.shard) finding.state = Finding::State::absent;
  if (finding.holdings.empty()) finding.reason = "it has no whole copy of a shard";
  (*reader)(std::move(finding));
}

void Session::call_other(Unit& unit) {
  if (unit.asked && unit.replica.wants_link()) unit.to_other->call();
}

void Session::tick() {
  if (deadline_ && options_.now() >= *deadline_) disconnect();
  for (auto& [shard, unit] : units_) {
    drive(unit, [moved = unit.to_other && unit.to_other->moved()](Replica& replica) {
      if (moved) replica.heard();
      replica.tick();
    });
    call_other(unit);
  }
}

bool Session::has_pulls() const {
  return std::ranges::any_of(units_,
                             [](const auto& each) { return each.second.replica.has_pulls(); });
}

bool Session::finish_pulls() {
  bool any = false;
  for (auto& [shard, unit] : units_)
    drive(unit, [&](Replica& replica) { any = replica.finish_pulls() || any; });
  return any;
}

void Session::fail(const std::string& reason) {
  for (auto& [shard, unit] : units_) drive(unit, [&](Replica& replica) { replica.fail(reason); });
}

void Session::stop() {
  stopping_ = true;
  for (auto& [shard, unit] : units_) drive(unit, &Replica::retire);
}

void Session::close() {
  disconnect();
  for (auto& [shard, unit] : units_) {
    if (unit.to_other) unit.to_other->hang_up();
  }
}

void Session::review() {
  bool leads = false;
  bool has_rows = false;
  bool goes_on = false;
  bool failed = false;
  for (const auto& [shard, unit] : units_) {
    const Replica& replica = unit.replica;
    const bool live = replica.role() != Role::blank && !replica.finished() && !replica.failure();
    has_rows = has_rows || replica.has_rows();
    goes_on = goes_on || live;
    leads = leads || (live && replica.role() == Role::primary);
    failed = failed || replica.failure();
  }
  if (stopping_ && !has_rows) disconnect();
  if (!has_rows || (goes_on && !failed) || !attended()) {
    deadline_.reset();
  } else if (!deadline_) {
    deadline_ = options_.now() + stopping_time;
  }
  const bool over = !leads && !attended();
  if (std::exchange(over_, over) || !over) return;
  if (!job_.outlives_faults()) disconnect();
  options_.ended();
}

void Session::disconnect() {
  for (auto& [shard, unit] : units_) {
    if (unit.from_other) unit.from_other->hang_up();
    for (int worker = 0; worker < std::ssize(unit.seats); ++worker) {
      const std::unique_ptr<Link>& link = unit.link(worker);
      if (!link || !link->connected()) continue;
      unit.replica.disconnected(
          worker,
          fmt::format("lost worker {} ({}): the server has hung up on it", worker, link->peer()));
      link->hang_up();
    }
  }
}

bool Session::concluded() const {
  const auto ended = [](const auto& each) {
    return each.second.replica.finished() || each.second.replica.failure();
  };
  return over_ && std::ranges::any_of(units_, ended);
}

std::optional<std::string> Session::failure() const {
  for (const auto& [shard, unit] : units_) {
    if (unit.replica.failure()) return unit.replica.failure();
  }
  return std::nullopt;
}

bool Session::incomplete() const {
  return job_.caller == control::Caller::worker &&
         !std::ranges::all_of(units_.at(job_.shard).seats, &Seat::came);
}

bool Session::attended() const {
  const auto is_there = [](const Seat& seat) {
    return seat.link && seat.link->connected() && !seat.gone;
  };
  return std::ranges::any_of(
      units_, [&](const auto& each) { return std::ranges::any_of(each.second.seats, is_there); });
}

std::vector<Session::Copy> Session::copies() {
  std::vector<Copy> copies;
  for (auto& [shard, unit] : units_) {
    if (unit.replica.has_rows())
      copies.push_back({&unit.replica.shard(), unit.replica.role() != Role::primary});
  }
  return copies;
}

Replica* Session::replica(std::uint32_t shard) {
  return units_.contains(shard) ? &units_.at(shard).replica : nullptr;
}

}  // namespace gradsum::ps
