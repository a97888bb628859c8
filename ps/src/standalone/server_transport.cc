#include "ps/src/standalone/server_transport.h"

#include <fmt/ranges.h>

#include <chrono>

namespace gradsum::ps {

ServerTransport::ServerTransport(const BufferPool& buffers, const JoinOptions& options,
                                 Deadline& deadline,
                                 const std::function<void(const std::string&)>& log)
    : timeouts_(options.timeout) {
  std::vector<Destination> destinations = find_destinations(reactor_, options, deadline);
  RouterOptions routes = {.timeout = options.timeout,
                          .outlives_faults = destinations.front().request.outlives_faults(),
                          .worker = options.worker,
                          .log = log};
  for (const Destination& destination : destinations) {
    if (destination.request.replica == 0) routes.servers.emplace_back();
    routes.servers.back().push_back(destination.name);
  }
  for (const std::vector<std::string>& servers : routes.servers)
    shard_names_.push_back(fmt::format("{}", fmt::join(servers, " or ")));
  router_ = std::make_unique<Router>(std::move(routes));

  const auto seated = [&](const Destination& destination, std::shared_ptr<Connection> connection) {
    if (own_host_.empty() || is_loopback(own_host_)) own_host_ = connection->own_host();
    connection->share(options.memory);
    control::Join request = destination.request;
    request.caller = control::Caller::returning;
    auto line = std::make_unique<Line>(
        reactor_, buffers, std::move(connection),
        Line::Dialling{options.credentials, options.worker, request, options.memory});
    lines_.push_back(line.get());
    router_->add_link({static_cast<int>(request.shard), static_cast<int>(request.replica)},
                      std::move(line));
  };
  take_seats(reactor_, buffers, *this, options, destinations, deadline, seated);
  tick();
}

ServerTransport::~ServerTransport() {
  timer_ = nullptr;
  std::vector<std::shared_ptr<Connection>> open;
  open.reserve(lines_.size());
  for (const Line* line : lines_) open.push_back(line->connection());
  router_.reset();
  hang_up(reactor_, std::move(open));
}

void ServerTransport::tick() {
  timer_ = reactor_.after(timeouts_.tick, [this] { tick(); });
  router_->tick();
}

std::optional<Message> ServerTransport::receive() {
  if (!router_->has_reply()) reactor_.poll();
  return router_->take_reply();
}

void ServerTransport::pause(Backoff& /*backoff*/) {
  if (!router_->has_reply()) reactor_.wait(std::chrono::milliseconds(20));
}

}  // namespace gradsum::ps
