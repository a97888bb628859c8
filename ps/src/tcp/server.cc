#include "ps/src/tcp/server.h"

#include <fmt/format.h>

#include <utility>

#include "ps/src/tcp/shard_host.h"

namespace gradsum::ps {

Server::Server(ServerOptions options) : options_(std::move(options)) {
  const GateOptions gate = {options_.credentials,
                            {random_id(), static_cast<std::uint32_t>(options_.shards)},
                            std::chrono::milliseconds(options_.handshake_timeout_ms),
                            options_.log};
  gate_ = std::make_unique<Gate>(reactor_, gate);
  listener_ = reactor_.listen(
      options_.address, !options_.credentials.token.empty(),
      [this](std::shared_ptr<Stream> caller) {
        gate_->read_knock(std::move(caller),
                          [this](const std::shared_ptr<Stream>& stream, const Knock& knock) {
                            hosts_[knock.shard]->hand_over(*stream, knock);
                          });
      });
  for (int shard = 0; shard < options_.shards; ++shard) {
    hosts_.push_back(std::make_unique<ShardHost>(options_, gate, shard));
  }
  door_ = std::jthread([this](const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { reactor_.post([] {}); });
    while (!stop.stop_requested()) reactor_.wait(std::chrono::hours(1));
  });
}

Server::~Server() { stop(); }

bool Server::stop() {
  door_ = {};
  listener_.subscription = nullptr;
  for (const auto& host : hosts_) host->request_stop();
  bool saved = true;
  for (const auto& host : hosts_) saved = host->join() && saved;
  hosts_.clear();
  return saved;
}

}  // namespace gradsum::ps
