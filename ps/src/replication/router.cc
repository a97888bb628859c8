#include "ps/src/replication/router.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/src/fail.h"

namespace gradsum::ps {

Router::Router(RouterOptions options)
    : options_(std::move(options)), timeouts_(options_.timeout), now_(options_.now()) {
  for (const std::vector<std::string>& servers : options_.servers) {
    routes_.push_back({.heard = now_, .viable_at = now_, .ready_at = now_});
    routes_.back().sides[1].viable = servers.size() > 1;
  }
}

void Router::add_link(Place place, std::unique_ptr<Link> link) {
  link->listen({[=, this] { on_connected(place); },
                std::bind_front(&Router::on_signal, this, place),
                std::bind_front(&Router::on_ended, this, place)});
  routes_[place.shard].links[place.replica] = std::move(link);
  on_connected(place);
}

void Router::read_clock() {
  if (!options_.outlives_faults) return;
  const Clock::time_point now = options_.now();
  // It has been frozen or busy itself, so the servers' silence proves nothing.
  if (now - now_ > timeouts_.grace / 2) {
    for (Route& route : routes_) {
      route.heard += now - now_;
      route.viable_at += now - now_;
      route.ready_at += now - now_;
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
  if (options_.outlives_faults && !aborts && !std::holds_alternative<Probe>(request.body)) {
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
  RecycledVector<std::uint64_t> earlier;
  bool reading = false;
  for (Open& open : route.open) {
    const bool reads = handling_of(open.request) == Handling::read;
    // A write waits until earlier reads are answered, or a repeated pull would see it.
    if (!open.sent && !reads && reading && !all) return;
    if (!std::exchange(open.sent, true)) {
      const auto listed = reads || earlier.empty() ? Array<std::uint64_t>() : Array(earlier);
      send({shard, route.primary}, Ask{open.call, listed, open.request});
    }
    reading = reading || reads;
    if (!reads) earlier.push_back(open.call);
  }
}

void Router::on_connected(Place place) {
  read_clock();
  Route& route = routes_[place.shard];
  route.sides[place.replica].connected = true;
  if (place.replica == route.primary) route.heard = now_;
  send(place, Report{route.epoch});
}

void Router::on_ended(Place place, const std::string& trouble, Link::Cause cause) {
  read_clock();
  if (cause == Link::Cause::out_of_memory) {
    const Abort failure = {starvation(fmt::format("worker {}", options_.worker), trouble,
                                      options_.servers[place.shard][place.replica])};
    request({.peer = place.shard, .body = failure});
    replies_.push_back({.peer = place.shard, .body = failure});
  }
  Route& route = routes_[place.shard];
  route.sides[place.replica] = {.viable = false,
                                .trouble = trouble.empty() ? "it has hung up" : trouble};
  if (place.replica != route.primary) return;
  if (!options_.outlives_faults && !route.finished) return give_up(place.shard);
  interrupt(route);
  suspect(place.shard);
}

void Router::interrupt(Route& route) {
  route.ready = false;
  for (Open& open : route.open) open.sent = false;
}

void Router::on_signal(Place place, Signal signal) {
  read_clock();
  Route& route = routes_[place.shard];
  if (place.replica == route.primary) route.heard = now_;
  if (const auto* view = std::get_if<View>(&signal)) return on_view(place, *view);
  auto* answer = std::get_if<Answer>(&signal);
  if (answer == nullptr) fail("message: signal {} is not for a worker", signal.index());
  if (place.replica == route.primary && route.ready) on_answer(place.shard, std::move(*answer));
}

void Router::on_answer(int shard, Answer answer) {
  if (options_.outlives_faults && answer.call != 0 &&
      !std::holds_alternative<Waiting>(answer.reply)) {
    RecycledDeque<Open>& open = routes_[shard].open;
    const auto asked = std::ranges::find(open, answer.call, &Open::call);
    if (asked == open.end()) return;
    open.erase(asked);
    failed_ = failed_ || std::holds_alternative<Lost>(answer.reply);
    flush(shard);
  }
  replies_.push_back({shard, answer.call, std::move(answer.reply)});
}

void Router::on_view(Place place, const View& view) {
  Route& route = routes_[place.shard];
  Side& side = route.sides[place.replica];
  const std::string& server = options_.servers[place.shard][place.replica];
  if (view.epoch < route.epoch) return send(place, Report{route.epoch});
  side.silent = false;
  if (view.role == Role::blank) {
    if (std::exchange(side.viable, false)) side.trouble = "it is out of date";
    if (place.replica == route.primary) interrupt(route);
    return;
  }
  if (view.epoch > route.epoch) {
    enter_epoch(place.shard, view.epoch,
                view.role == Role::primary ? place.replica : 1 - place.replica);
  }
  if (!std::exchange(side.viable, true) && view.role == Role::backup) {
    options_.log(fmt::format("shard {} has a backup again, on {}", place.shard, server));
  }
  side.trouble.clear();
  route.finished = route.finished || view.finished;
  if (view.role == Role::primary) route.contested = view.candidate;
  if (view.candidate && route.vote.value_or(place.replica) == place.replica) {
    route.vote = place.replica;
    send(place, Vote{route.epoch});
  }
  if (view.role == Role::primary && !std::exchange(route.ready, true)) flush(place.shard);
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
  read_clock();
  tend_links();
  for (int shard = 0; shard < std::ssize(routes_) && options_.outlives_faults && !failed_; ++shard)
    judge_servers(shard);
}

void Router::tend_links() {
  const auto is_open = [](const Route& route) { return !route.finished || !route.open.empty(); };
  const bool wanted = options_.outlives_faults && !failed_ && std::ranges::any_of(routes_, is_open);
  for (Route& route : routes_) {
    for (const std::unique_ptr<Link>& link : route.links) {
      if (!link) continue;
      if (link->moved() && link == route.links[route.primary]) route.heard = now_;
      if (wanted) link->call();
      // The program may keep its Worker, and the servers are wanted for the next job.
      if (failed_ && !has_reply() && !link->writing()) link->hang_up();
    }
  }
}

void Router::judge_servers(int shard) {
  Route& route = routes_[shard];
  Side& primary = route.sides[route.primary];
  const bool silent = now_ - route.heard >= timeouts_.silence;
  if (silent && primary.trouble.empty()) primary.trouble = "it is silent";
  if (silent || !primary.viable) suspect(shard);
  if (route.sides[0].viable || route.sides[1].viable) route.viable_at = now_;
  if (route.ready && !silent && !route.contested) route.ready_at = now_;
  if (route.finished && route.open.empty()) return;
  if (now_ - route.viable_at >= timeouts_.grace) return give_up(shard);
  if (now_ - route.ready_at < 2 * options_.timeout) return;
  // A call times out sooner, but a worker that has left waits for the others without one.
  failed_ = true;
  const std::string reason = fmt::format("shard {} has long been without a primary, on {}", shard,
                                         fmt::join(options_.servers[shard], " or "));
  replies_.push_back({.peer = shard, .body = Abort{reason, true}});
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

void Router::send(Place place, const Signal& signal) {
  if (const std::unique_ptr<Link>& link = routes_[place.shard].links[place.replica])
    link->send(signal);
}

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

bool Router::writing() const {
  const auto writes = [](const std::unique_ptr<Link>& link) { return link && link->writing(); };
  return std::ranges::any_of(
      routes_, [&](const Route& route) { return std::ranges::any_of(route.links, writes); });
}

bool Router::finished() const { return std::ranges::all_of(routes_, &Route::finished); }

}  // namespace gradsum::ps
