#include "ps/src/node/node.h"

#include <fmt/format.h>
#include <gradsum/core/error.h>

#include <exception>
#include <utility>

namespace gradsum::ps {

namespace {

constexpr int messages_at_once_max = 16;
constexpr std::chrono::milliseconds background_pause_max(2);

}  // namespace

Node::Node(MessageTransport& transport, std::optional<ClientOptions> client,
           std::optional<ShardOptions> shard, std::string label)
    : transport_(transport), label_(std::move(label)) {
  if (client) client_.emplace(std::move(*client));
  if (!shard) return;
  const int workers = shard->workers;
  replica_.emplace(ReplicaOptions{.shard = std::move(*shard)}, transport.now());
  for (int worker = 0; worker < workers; ++worker) replica_->connected(worker, true);
}

void Node::set_heartbeats(bool on) {
  const auto lock = hold();
  next_beat_ = on ? std::optional(transport_.now()) : std::nullopt;
}

void Node::start_background() {
  background_ = std::jthread([this](const std::stop_token& stop) {
    Clock::time_point last_work = Clock::now();
    for (Pumped pumped = Pumped::nothing; !stop.stop_requested();) {
      // It shares a core with the worker, so it never spins, and it backs off for as long as the
      // worker's own waits are enough.
      const Clock::time_point now = Clock::now();
      if (worker_is_near(now)) {
        std::this_thread::sleep_for(background_pause_max);
        if (worker_is_near(Clock::now())) continue;
      } else if (pumped != Pumped::some) {
        std::this_thread::sleep_for(std::clamp<Clock::duration>(
            (now - last_work) / 16, std::chrono::microseconds(50), background_pause_max));
      }
      const std::unique_lock lock(mutex_, std::try_to_lock);
      pumped = lock && !wanted_ ? pump() : Pumped::nothing;
      if (pumped != Pumped::nothing) last_work = Clock::now();
    }
  });
}

bool Node::worker_is_near(Clock::time_point now) const {
  constexpr int absences_min = 32;
  return short_absences_ >= absences_min && now - left_at_.load() < background_pause_max;
}

void Node::stop_background() { background_ = {}; }

std::unique_lock<std::recursive_mutex> Node::hold() {
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock) return lock;
  // A mutex is not fair, and a busy background thread would take it again and again.
  wanted_ = true;
  lock.lock();
  wanted_ = false;
  return lock;
}

std::shared_ptr<const Call> Node::start(const char* operation, Client::Outbox requests,
                                        std::optional<std::size_t> bytes) {
  while (true) {
    auto lock = hold();
    require_alive();
    if (const std::shared_ptr<const Call> blocker = bytes ? client_->blocker(*bytes) : nullptr) {
      lock.unlock();
      wait(*blocker);
      continue;
    }
    std::shared_ptr<const Call> call =
        client_->start(operation, std::move(requests), bytes.value_or(0), requests_);
    flush();
    return call;
  }
}

void Node::tell(Client::Outbox requests) {
  const auto lock = hold();
  require_alive();
  std::ranges::move(requests, std::back_inserter(requests_));
  flush();
}

void Node::wait(const Call& call) {
  const Span waiting = span("wait", call.operation);
  wait_until([&](Clock::duration waited) {
    client_->tick(call, waited, requests_);
    return call.done();
  });
}

void Node::wait_for_all() {
  const auto lock = hold();
  while (const std::shared_ptr<const Call> call = client_->oldest()) wait(*call);
}

void Node::wait_until(const std::function<bool(Clock::duration)>& done) {
  const auto lock = hold();
  const Clock::time_point start = transport_.now();
  short_absences_ = start - left_at_.load() < background_pause_max ? short_absences_ + 1 : 0;
  for (backoff_.reset();;) {
    const Pumped pumped = pump();
    if (pumped != Pumped::nothing) backoff_.reset();
    const Clock::time_point now = transport_.now();
    left_at_.store(now, std::memory_order_relaxed);
    const bool finished = done(now - start);
    flush();
    if (finished) return;
    ask_interrupted();
    require_alive();
    if (pumped != Pumped::some) transport_.pause(backoff_);
  }
}

void Node::serve() {
  wait_until([&](Clock::duration /*waited*/) { return replica_->finished(); });
}

bool Node::poll() {
  const auto lock = hold();
  ask_interrupted();
  return pump() != Pumped::nothing;
}

void Node::abort(const std::string& reason) {
  const auto lock = hold();
  fail_job(reason);
}

void Node::fail(const std::string& reason) {
  abort(reason);
  throw Error(reason, Error::Kind::job_failed);
}

std::uint64_t Node::failovers() {
  const auto lock = hold();
  return transport_.failovers();
}

std::vector<int> Node::dropped() {
  const auto lock = hold();
  return client_->dropped();
}

void Node::note_checkpoint(std::string description) {
  const auto lock = hold();
  client_->note_checkpoint(std::move(description));
}

void Node::finish_save() {
  const auto lock = hold();
  if (replica_) replica_->shard().finish_save();
}

std::optional<std::string> Node::failure() {
  const auto lock = hold();
  return first_failure();
}

void Node::report() {
  const auto lock = hold();
  if (first_failure() && !std::exchange(reported_, true)) {
    fmt::print(stderr, "{}{}\n", label_, *first_failure());
    // mpirun may end this process before the others have stopped.
    if (timeline_ != nullptr) timeline_->flush();
  }
}

void Node::ask_interrupted() {
  if (!interrupted_ || first_failure()) return;
  if (transport_.now() - asked_ < std::chrono::milliseconds(50)) return;
  try {
    if (interrupted_()) fail_job("interrupted");
  } catch (const std::exception& error) {
    fail_job(error.what());
  }
  asked_ = transport_.now();
}

void Node::require_alive() const {
  if (first_failure()) throw Error(*first_failure(), Error::Kind::job_failed);
}

void Node::beat() {
  if (!next_beat_ || transport_.now() < *next_beat_) return;
  next_beat_ = transport_.now() + heartbeat_interval(client_->timeout());
  client_->beat(requests_);
  flush();
}

Node::Pumped Node::pump() {
  if (broken_) return Pumped::nothing;
  beat();
  const std::uint64_t progress = transport_.progress();
  int left = messages_at_once_max;
  try {
    // Busy peers must not keep the caller from its own reply, its deadlines or its heartbeats.
    for (; left > 0; --left) {
      std::optional<Message> message = transport_.receive();
      if (!message) break;
      if (auto* request = std::get_if<Envelope<Request>>(&*message); request && replica_) {
        replica_->handle(request->peer, Ask{request->call, {}, std::move(request->body)});
      } else if (auto* reply = std::get_if<Envelope<Reply>>(&*message); reply && client_) {
        client_->handle(std::move(*reply), requests_);
      }
      flush();
    }
    if (replica_ && replica_->finish_pulls()) left = 0;
    flush();
  } catch (const std::exception& error) {
    broken_ = true;
    fail_job(error.what() + origin_);
  }
  if (left == 0) return Pumped::some;
  return left < messages_at_once_max || transport_.progress() != progress ? Pumped::all
                                                                          : Pumped::nothing;
}

void Node::flush() {
  try {
    for (Envelope<Request>& request : requests_) transport_.send(std::move(request));
    for (std::size_t i = 0; replica_ && i < replica_->outputs().size(); ++i) {
      auto& [worker, signal] = replica_->outputs()[i];
      // Ranks hold no elections, so they need no views.
      if (auto* answer = signal ? std::get_if<Answer>(&*signal) : nullptr)
        transport_.send(Envelope<Reply>{worker, answer->call, std::move(answer->reply)});
    }
  } catch (const std::exception& error) {
    // If not even the failure can be sent, the peers learn of it from their deadlines.
    if (!first_failure()) fail_job(error.what());
  }
  requests_.clear();
  if (replica_) replica_->outputs().clear();
}

void Node::fail_job(const std::string& reason) {
  requests_.clear();
  if (replica_) replica_->outputs().clear();
  if (client_) client_->abort(reason, requests_);
  if (replica_) replica_->fail(reason);
  flush();
}

const std::optional<std::string>& Node::first_failure() const {
  return client_ && (client_->failure() || !replica_) ? client_->failure() : replica_->failure();
}

}  // namespace gradsum::ps
