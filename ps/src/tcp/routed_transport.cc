#include "ps/src/tcp/routed_transport.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "ps/src/tcp/session.h"
#include "ps/src/tcp/tcp_transport.h"

namespace gradsum::ps {

template <class Event>
void RoutedTransport::drive(const Event& event) {
  router_->set_time(Clock::now());
  event();
  for (const Router::Output& output : router_->take_outputs()) {
    ends_[output.link.shard * replicas_ + output.link.replica].line->send(output.signal);
  }
}

RoutedTransport::RoutedTransport(const BufferPool& buffers, const JoinOptions& options,
                                 Patience& patience,
                                 const std::function<void(const std::string&)>& log)
    : pace_(options.timeout), replicas_(options.replicas) {
  std::vector<Destination> destinations = find_destinations(reactor_, options, patience);
  RouterOptions routes = {.timeout = options.timeout, .log = log};
  for (const Destination& destination : destinations) {
    if (destination.request.replica == 0) routes.servers.emplace_back();
    routes.servers.back().push_back(destination.name);
  }
  for (const std::vector<std::string>& servers : routes.servers) {
    shard_names_.push_back(fmt::format("{}", fmt::join(servers, " or ")));
  }
  router_.emplace(std::move(routes), Clock::now());
  take_seats(reactor_, buffers, *this, options, destinations, patience,
             [&](const Destination& destination, std::shared_ptr<Connection> connection) {
               add_line(buffers, options, destination, std::move(connection));
             });
  tick();
}

RoutedTransport::~RoutedTransport() {
  timer_ = nullptr;
  std::vector<std::shared_ptr<Connection>> open;
  for (End& end : ends_) open.push_back(end.line->hang_up());
  hang_up(reactor_, std::move(open));
}

void RoutedTransport::add_line(const BufferPool& buffers, const JoinOptions& options,
                               const Destination& destination,
                               std::shared_ptr<Connection> connection) {
  control::Join request = destination.request;
  request.caller = control::Caller::returning;
  const Router::Link link = {static_cast<int>(request.shard), static_cast<int>(request.replica)};
  const auto connected = [this, link] { drive([&] { router_->connected(link); }); };
  const auto handle = [this, link](Signal signal) {
    drive([&] { router_->handle(link, std::move(signal)); });
  };
  const auto disconnected = [this, link](const std::string& trouble) {
    drive([&] { router_->disconnected(link, trouble); });
  };
  const auto starved = [this, link, worker = options.worker,
                        server = destination.name](const std::string& trouble) {
    drive([&] {
      router_->fail_at(link.shard, starvation(fmt::format("worker {}", worker), trouble, server));
    });
  };
  ends_.emplace_back(link).line.emplace(
      reactor_, buffers,
      Line::Options{options.credentials, options.worker, request, pace_.patience},
      Line::Handlers{connected, handle, disconnected, starved});
  ends_.back().line->adopt(std::move(connection));
}

void RoutedTransport::tick() {
  timer_ = reactor_.after(pace_.tick, [this] { tick(); });
  drive([&] {
    for (End& end : ends_) {
      if (end.line->moved()) router_->heard(end.link);
      if (router_->wants_links()) end.line->call();
      // The program may keep its Worker, and the servers are wanted for the next job.
      if (router_->failed() && !router_->has_reply() && !end.line->writing()) end.line->hang_up();
    }
    router_->tick();
  });
}

void RoutedTransport::send(Message message) {
  drive([&] { router_->request(std::get<Envelope<Request>>(std::move(message))); });
}

std::optional<Message> RoutedTransport::receive() {
  if (!router_->has_reply()) reactor_.poll();
  return router_->take_reply();
}

bool RoutedTransport::busy() const {
  return router_->has_reply() ||
         std::ranges::any_of(ends_, [](const End& end) { return end.line->writing(); });
}

void RoutedTransport::pause(Backoff& /*backoff*/) {
  if (!router_->has_reply()) reactor_.wait(std::chrono::milliseconds(20));
}

}  // namespace gradsum::ps
