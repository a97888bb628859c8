#include "ps/src/tcp/replicated_session.h"

#include <algorithm>
#include <utility>

#include "ps/src/protocol/codec.h"

namespace gradsum::ps {

ReplicatedSession::ReplicatedSession(Reactor& reactor, const control::Join& job, Options options)
    : Session(job),
      reactor_(reactor),
      options_(std::move(options)),
      pace_(std::chrono::milliseconds(job.timeout_ms)) {}

ReplicatedSession::~ReplicatedSession() { disconnect(); }

std::optional<std::string> ReplicatedSession::failure() const {
  for (const auto& [shard, unit] : units_) {
    if (unit.replica.failure()) return unit.replica.failure();
  }
  return std::nullopt;
}

bool ReplicatedSession::incomplete() const {
  const auto first = units_.find(job().shard);
  return job().caller == control::Caller::worker &&
         std::ranges::count(first->second.came, false) > 0;
}

bool ReplicatedSession::attended() const {
  return std::ranges::any_of(units_, [](const auto& each) {
    const auto& callers = each.second.callers;
    return callers.lower_bound(0) != callers.end();
  });
}

void ReplicatedSession::fail(const std::string& reason) {
  for (auto& [shard, unit] : units_) drive(unit, [&](Replica& replica) { replica.fail(reason); });
}

void ReplicatedSession::stop() {
  stopping_ = true;
  for (auto& [shard, unit] : units_) drive(unit, &Replica::retire);
}

bool ReplicatedSession::concluded() const {
  const auto ended = [](const auto& each) {
    return each.second.replica.finished() || each.second.replica.failure();
  };
  return over_ && std::ranges::any_of(units_, ended);
}

std::vector<Session::Copy> ReplicatedSession::copies() {
  std::vector<Copy> copies;
  for (auto& [shard, unit] : units_) {
    if (unit.replica.has_rows())
      copies.push_back({&unit.replica.shard(), unit.replica.role() != Role::primary});
  }
  return copies;
}

void ReplicatedSession::close() {
  timer_ = nullptr;
  deadline_ = nullptr;
  disconnect();
  for (auto& [shard, unit] : units_) unit.partner->hang_up();
}

bool ReplicatedSession::holds(const control::Join& request) const {
  return units_.contains(request.shard) || units_.size() < job().places.at(job().replica).sharers;
}

bool ReplicatedSession::has_come(int worker, const control::Join& request) const {
  const auto found = units_.find(request.shard);
  return found != units_.end() && found->second.came[worker];
}

ReplicatedSession::Unit& ReplicatedSession::unit_for(const control::Join& request) {
  if (units_.contains(request.shard)) return units_.at(request.shard);
  const ReplicaOptions options = {.shard = options_.shard(request),
                                  .replicas = static_cast<int>(request.replicas),
                                  .drops_workers = request.drops_workers != 0,
                                  .timeout = std::chrono::milliseconds(request.timeout_ms),
                                  .log = options_.log};
  Unit& unit = units_.try_emplace(request.shard, options, request.workers).first->second;
  control::Join call = request;
  call.id = job().id;
  call.caller = control::Caller::partner;
  call.replica = 1 - request.replica;
  const auto connected = [this, &unit] {
    drive(unit, [](Replica& replica) { replica.connected(Replica::called, false); });
  };
  const auto handle = [this, &unit](Signal signal) {
    drive(unit, [&](Replica& replica) { replica.handle(Replica::called, std::move(signal)); });
  };
  const auto disconnected = [this, &unit](const std::string& trouble) {
    drive(unit, [&](Replica& replica) { replica.disconnected(Replica::called, trouble); });
  };
  unit.partner.emplace(reactor_, options.shard.buffers,
                       Line::Options{options_.credentials, 0, call, pace_.patience},
                       Line::Handlers{connected, handle, disconnected});
  return unit;
}

void ReplicatedSession::admit(int worker, const control::Join& request,
                              std::shared_ptr<Connection> connection) {
  Unit& unit = unit_for(request);
  const bool first = request.caller == control::Caller::worker;
  const int peer = request.caller == control::Caller::partner ? Replica::caller : worker;
  if (first) unit.came[worker] = true;
  const auto handle = [this, &unit, peer](const Frame& frame) {
    Signal signal = decode_signal(frame);
    const bool first_call = std::holds_alternative<Ask>(signal) && !std::exchange(unit.asked, true);
    drive(unit, [&](Replica& replica) { replica.handle(peer, std::move(signal)); });
    // So that the job's first call need not wait for a tick.
    if (first_call) link(unit);
  };
  connection->listen(
      {handle, [this, &unit, peer](const std::string& trouble) { lose(unit, peer, trouble); }});
  if (const auto old = std::exchange(unit.callers[peer], std::move(connection))) old->close();
  drive(unit, [&](Replica& replica) { replica.connected(peer, first); });
  link(unit);
  if (!timer_) tick();
}

void ReplicatedSession::lose(Unit& unit, int peer, const std::string& trouble) {
  const Connection& connection = *unit.callers.at(peer);
  const std::string reason = loss_of(peer, connection, trouble);
  // The worker would only send the same again.
  if (peer >= 0 && !trouble.empty() && !connection.broken()) {
    drive(unit, [&](Replica& replica) { replica.fail(reason); });
  }
  unit.callers.erase(peer);
  drive(unit, [&](Replica& replica) { replica.disconnected(peer, reason); });
}

void ReplicatedSession::drive(Unit& unit, const std::function<void(Replica&)>& event) {
  unit.replica.set_time(Clock::now());
  event(unit.replica);
  for (const Replica::Output& output : unit.replica.take_outputs()) {
    if (output.peer == Replica::called) {
      output.signal ? unit.partner->send(*output.signal) : void(unit.partner->hang_up());
      continue;
    }
    const auto caller = unit.callers.find(output.peer);
    if (caller == unit.callers.end()) continue;
    if (output.signal) {
      caller->second->send(encode_signal(*output.signal));
    } else {
      caller->second->close();
      unit.callers.erase(caller);
    }
  }
  review();
}

void ReplicatedSession::link(Unit& unit) {
  if (unit.asked && unit.replica.wants_link()) unit.partner->call();
}

void ReplicatedSession::tick() {
  timer_ = reactor_.after(pace_.tick, [this] { tick(); });
  for (auto& [shard, unit] : units_) {
    drive(unit, [moved = unit.partner->moved()](Replica& replica) {
      if (moved) replica.heard();
      replica.tick();
    });
    link(unit);
  }
  if (over_) timer_ = nullptr;
}

void ReplicatedSession::review() {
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
  if (!attended() || !has_rows || (goes_on && !failed)) {
    deadline_ = nullptr;
  } else if (!deadline_) {
    deadline_ = reactor_.after(stopping_time, [this] {
      disconnect();
      review();
    });
  }
  const bool over = !leads && !attended();
  if (!std::exchange(over_, over) && over) options_.ended();
}

void ReplicatedSession::disconnect() {
  for (auto& [shard, unit] : units_) {
    for (const auto& [peer, connection] : std::exchange(unit.callers, {})) {
      connection->close();
      unit.replica.disconnected(peer, loss_of(peer, *connection, "the server has hung up on it"));
    }
  }
}

}  // namespace gradsum::ps
