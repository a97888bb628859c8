#include "ps/src/replication/router.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/src/fail.h"

namespace gradsum::ps {

Router::Router(RouterOptions options, Clock::time_point now)
    : options_(std::move(options)), pace_(options_.timeout), now_(now) {
  for (const std::vector<std::string>& servers : options_.servers) {
    routes_.push_back({.heard = now, .hoped = now, .led = now});
    routes_.back().sides[1].viable = servers.size() > 1;
  }
}

void Router::set_time(Clock::time_point now) {
  // It has been frozen or busy itself, so the servers' silence proves nothing.
  if (now - now_ > pace_.grace / 2) {
    for (Route& route : routes_) {
      route.heard += now - now_;
      route.hoped += now - now_;
      route.led += now - now_;
    }
  }
  now_ = now;
}

void Router::request(Envelope<Request> request) {
  Route& route = routes_.at(request.peer);
  if (std::holds_alternative<Heartbeat>(request.body)) {
    // A backup's server, too, hangs up on a worker that is silent.
    for (const int replica : {0, 1}) send({request.peer, replica}, Ask{.request = Heartbeat{}});
    return;
  }
  const bool aborts = std::holds_alternative<Abort>(request.body);
  if (!aborts && !std::holds_alternative<Probe>(request.body)) {
    route.open.push_back({request.call, std::move(request.body)});
    return flush(request.peer);
  }
  failed_ = failed_ || aborts;
  // A step reaches all shards or none, even in a job that fails.
  flush(request.peer, aborts);
  send({request.peer, route.primary}, Ask{request.call, {}, std::move(request.body)});
}

void Router::flush(int shard, bool all) {
  Route& route = routes_[shard];
  if (!route.ready || route.open.empty() || route.open.back().sent) return;
  std::vector<std::uint64_t> earlier;
  bool reading = false;
  for (Open& open : route.open) {
    const bool reads = is_read(open.request);
    // If a pull had to be asked again after this, it would see what it should not.
    if (!open.sent && !reads && reading && !all) return;
    if (!std::exchange(open.sent, true)) {
      const auto listed = reads || earlier.empty() ? Array<std::uint64_t>() : Array(earlier);
      send({shard, route.primary}, Ask{open.call, listed, open.request});
    }
    reading = reading || reads;
    if (!reads) earlier.push_back(open.call);
  }
}

void Router::connected(Link link) {
  Route& route = routes_[link.shard];
  route.sides[link.replica].connected = true;
  heard(link);
  send(link, Report{route.epoch});
}

void Router::disconnected(Link link, const std::string& trouble) {
  Route& route = routes_[link.shard];
  route.sides[link.replica] = {.viable = false, .trouble = trouble};
  if (link.replica != route.primary) return;
  interrupt(route);
  suspect(link.shard);
}

void Router::fail_at(int shard, const std::string& reason) {
  request({.peer = shard, .body = Abort{reason}});
  replies_.push_back({.peer = shard, .body = Abort{reason}});
}

void Router::interrupt(Route& route) {
  route.ready = false;
  for (Open& open : route.open) open.sent = false;
}

void Router::heard(Link link) {
  Route& route = routes_[link.shard];
  if (link.replica == route.primary) route.heard = now_;
}

void Router::handle(Link link, Signal signal) {
  heard(link);
  if (const auto* view = std::get_if<View>(&signal)) return on_view(link, *view);
  auto* answer = std::get_if<Answer>(&signal);
  if (answer == nullptr) fail("message: signal {} is not for a worker", signal.index());
  const Route& route = routes_[link.shard];
  if (link.replica == route.primary && route.ready) on_answer(link.shard, std::move(*answer));
}

void Router::on_answer(int shard, Answer answer) {
  if (answer.call != 0 && !std::holds_alternative<Waiting>(answer.reply)) {
    std::deque<Open>& open = routes_[shard].open;
    const auto asked = std::ranges::find(open, answer.call, &Open::call);
    if (asked == open.end()) return;
    open.erase(asked);
    failed_ = failed_ || std::holds_alternative<Lost>(answer.reply);
    flush(shard);
  }
  replies_.push_back({shard, answer.call, std::move(answer.reply)});
}

void Router::on_view(Link link, const View& view) {
  Route& route = routes_[link.shard];
  Side& side = route.sides[link.replica];
  const std::string& server = options_.servers[link.shard][link.replica];
  if (view.epoch < route.epoch) return send(link, Report{route.epoch});
  side.silent = false;
  if (view.role == Role::blank) {
    if (std::exchange(side.viable, false)) side.trouble = "it is out of date";
    if (link.replica == route.primary) interrupt(route);
    return;
  }
  if (view.epoch > route.epoch) {
    enter_epoch(link.shard, view.epoch,
                view.role == Role::primary ? link.replica : 1 - link.replica);
  }
  if (!std::exchange(side.viable, true) && view.role == Role::backup) {
    options_.log(fmt::format("shard {} has a backup again, on {}", link.shard, server));
  }
  side.trouble.clear();
  route.finished = route.finished || view.finished;
  if (view.role == Role::primary) route.contested = view.candidate;
  if (view.candidate && route.vote.value_or(link.replica) == link.replica) {
    route.vote = link.replica;
    send(link, Vote{route.epoch});
  }
  if (view.role == Role::primary && !std::exchange(route.ready, true)) flush(link.shard);
}

void Router::enter_epoch(int shard, std::uint64_t epoch, int primary) {
  Route& route = routes_[shard];
  const std::vector<std::string>& servers = options_.servers[shard];
  Side& other = route.sides[1 - primary];
  if (other.trouble.empty()) other.trouble = "it was voted out";
  other.viable = false;
  other.silent = other.connected;
  options_.log(fmt::format("shard {} {} {}, without {}: {}", shard,
                           primary == route.primary ? "goes on at" : "has moved to",
                           servers[primary], servers.at(1 - primary), other.trouble));
  if (primary != route.primary || epoch > route.epoch + 1) interrupt(route);
  route.epoch = epoch;
  route.primary = primary;
  route.vote.reset();
  route.heard = now_;
  for (const int replica : {0, 1}) send({shard, replica}, Report{epoch});
}

void Router::tick() {
  for (int shard = 0; shard < std::ssize(routes_) && !failed_; ++shard) {
    Route& route = routes_[shard];
    Side& primary = route.sides[route.primary];
    const bool silent = now_ - route.heard >= pace_.patience;
    if (silent && primary.trouble.empty()) primary.trouble = "it is silent";
    if (silent || !primary.viable) suspect(shard);
    if (route.sides[0].viable || route.sides[1].viable) route.hoped = now_;
    if (route.ready && !silent && !route.contested) route.led = now_;
    if (route.finished && route.open.empty()) continue;
    if (now_ - route.hoped >= pace_.grace) {
      give_up(shard);
    } else if (now_ - route.led >= 2 * options_.timeout) {
      // A call times out sooner, but a worker that has left waits for the others without one.
      failed_ = true;
      const std::string reason = fmt::format("shard {} has long been without a primary, on {}",
                                             shard, fmt::join(options_.servers[shard], " or "));
      replies_.push_back({.peer = shard, .body = Abort{reason, true}});
    }
  }
}

void Router::suspect(int shard) {
  const Route& route = routes_[shard];
  if (failed_ || (route.finished && route.open.empty())) return;
  send({shard, 1 - route.primary}, Report{route.epoch, true});
}

void Router::give_up(int shard) {
  const std::vector<std::string>& servers = options_.servers[shard];
  const std::array<Side, 2>& sides = routes_[shard].sides;
  std::string reason = fmt::format("{}: {}", servers[0], sides[0].trouble);
  reason = servers.size() == 1 ? "lost " + reason
                               : fmt::format("lost both replicas of shard {}: {}, and {}: {}",
                                             shard, reason, servers[1], sides[1].trouble);
  failed_ = true;
  replies_.push_back({.peer = shard, .body = Abort{reason, true}});
}

void Router::send(Link link, Signal signal) {
  if (routes_[link.shard].sides[link.replica].connected) {
    outputs_.push_back({link, std::move(signal)});
  }
}

std::vector<Router::Output> Router::take_outputs() { return std::exchange(outputs_, {}); }

std::optional<Envelope<Reply>> Router::take_reply() {
  if (replies_.empty()) return std::nullopt;
  Envelope<Reply> reply = std::move(replies_.front());
  replies_.pop_front();
  return reply;
}

std::uint64_t Router::elections() const {
  std::uint64_t count = 0;
  for (const Route& route : routes_) count += route.epoch;
  return count;
}

bool Router::has_silent_server() const {
  return std::ranges::any_of(
      routes_, [](const Route& route) { return route.sides[0].silent || route.sides[1].silent; });
}

bool Router::wants_links() const {
  return !failed_ && std::ranges::any_of(routes_, [](const Route& route) {
    return !route.finished || !route.open.empty();
  });
}

bool Router::finished() const { return std::ranges::all_of(routes_, &Route::finished); }

}  // namespace gradsum::ps
