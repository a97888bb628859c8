#include "ps/src/net/node.h"

#include <fmt/format.h>
#include <gradsum/core/error.h>

#include <exception>
#include <utility>

namespace gradsum::ps {

Node::Node(Transport& transport, std::optional<ClientOptions> client,
           std::optional<ShardOptions> shard, std::string label)
    : transport_(transport), label_(std::move(label)) {
  if (client) client_.emplace(std::move(*client));
  if (shard) shard_.emplace(std::move(*shard));
}

void Node::start_background() {
  background_ = std::jthread([this](const std::stop_token& stop) {
    using std::chrono::microseconds;
    Clock::time_point last_work = Clock::now();
    while (!stop.stop_requested()) {
      // It shares a core with the worker, so it never spins, and it backs off for as long as the
      // worker's own waits are enough.
      std::this_thread::sleep_for(std::clamp<Clock::duration>(
          (Clock::now() - last_work) / 16, microseconds(50), microseconds(2000)));
      const std::unique_lock lock(mutex_, std::try_to_lock);
      if (lock && pump()) last_work = Clock::now();
    }
  });
}

void Node::stop_background() { background_ = {}; }

std::shared_ptr<const Call> Node::start(const char* operation, Client::Outbox requests,
                                        std::size_t bytes) {
  while (true) {
    std::unique_lock lock(mutex_);
    if (first_failure()) throw Error(*first_failure());
    if (const std::shared_ptr<const Call> blocker = client_->blocker(bytes)) {
      lock.unlock();
      wait(*blocker);
      continue;
    }
    std::shared_ptr<const Call> call =
        client_->start(operation, std::move(requests), bytes, requests_);
    flush();
    return call;
  }
}

void Node::wait(const Call& call) {
  const Span waiting = span("wait", call.operation);
  wait_until([&](Clock::duration waited) {
    client_->tick(call, waited, requests_);
    return call.done();
  });
}

void Node::wait_for_all() {
  const std::lock_guard lock(mutex_);
  while (const std::shared_ptr<const Call> call = client_->oldest()) wait(*call);
}

void Node::wait_until(const std::function<bool(Clock::duration)>& done) {
  const std::lock_guard lock(mutex_);
  const Clock::time_point start = transport_.now();
  for (backoff_.reset();; transport_.pause(backoff_)) {
    if (pump()) backoff_.reset();
    const bool finished = done(transport_.now() - start);
    flush();
    if (finished) return;
    ask_interrupted();
    if (first_failure()) throw Error(*first_failure());
  }
}

void Node::serve() {
  wait_until([&](Clock::duration /*waited*/) { return shard_->finished(); });
}

bool Node::poll() {
  const std::lock_guard lock(mutex_);
  ask_interrupted();
  return pump();
}

void Node::abort(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  fail_job(reason);
}

std::uint64_t Node::failovers() {
  const std::lock_guard lock(mutex_);
  return transport_.failovers();
}

std::vector<int> Node::dropped() {
  const std::lock_guard lock(mutex_);
  return client_->dropped();
}

void Node::note_checkpoint(std::string description) {
  const std::lock_guard lock(mutex_);
  client_->note_checkpoint(std::move(description));
}

std::optional<std::string> Node::failure() {
  const std::lock_guard lock(mutex_);
  return first_failure();
}

void Node::report() {
  const std::lock_guard lock(mutex_);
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

bool Node::pump() {
  if (broken_) return false;
  const std::uint64_t progress = transport_.progress();
  bool worked = false;
  try {
    while (std::optional<Message> message = transport_.receive()) {
      worked = true;
      if (auto* request = std::get_if<Envelope<Request>>(&*message); request && shard_) {
        shard_->handle(std::move(*request), replies_);
      } else if (auto* reply = std::get_if<Envelope<Reply>>(&*message); reply && client_) {
        client_->handle(std::move(*reply), requests_);
      }
      flush();
    }
  } catch (const std::exception& error) {
    broken_ = true;
    fail_job(error.what());
  }
  return worked || transport_.progress() != progress;
}

void Node::flush() {
  try {
    for (Envelope<Request>& request : requests_) transport_.send(std::move(request));
    for (Envelope<Reply>& reply : replies_) transport_.send(std::move(reply));
  } catch (const std::exception& error) {
    // If not even the failure can be sent, the peers learn of it from their deadlines.
    if (!first_failure()) fail_job(error.what());
  }
  requests_.clear();
  replies_.clear();
}

void Node::fail_job(const std::string& reason) {
  requests_.clear();
  replies_.clear();
  if (client_) client_->abort(reason, requests_);
  if (shard_) shard_->abort(reason, replies_);
  flush();
}

const std::optional<std::string>& Node::first_failure() const {
  return client_ && (client_->failure() || !shard_) ? client_->failure() : shard_->failure();
}

}  // namespace gradsum::ps
