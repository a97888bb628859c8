#include "ps/src/standalone/server.h"

#include <fmt/format.h>

#include <utility>

#include <algorithm>
#include "ps/src/checkpoint/read_cache.h"
#include "ps/src/standalone/server_thread.h"

namespace gradsum::ps {

GateOptions gate_options(const ServerOptions& options) {
  return {options.credentials,
          {random_id(), static_cast<std::uint32_t>(options.shards)},
          std::chrono::milliseconds(options.handshake_timeout_ms),
          options.log,
          options.read_token};
}

Server::Server(ServerOptions options) : options_(std::move(options)) {
  // Shards read a load in step, and so are less than two slices apart.
  if (options_.shards > 1) {
    options_.reads = std::make_shared<ReadCache>(
        std::min<std::uint64_t>(2 * ShardOptions().slice_bytes,
                                options_.spill ? options_.memory_bytes_max / 32 : UINT64_MAX));
  }
  const GateOptions gate = gate_options(options_);
  gate_ = std::make_unique<Gate>(reactor_, gate);
  listener_ = reactor_.listen(
      options_.address, !options_.credentials.token.empty(),
      [this](std::shared_ptr<Stream> caller) {
        gate_->read_knock(std::move(caller),
                          [this](const std::shared_ptr<Stream>& stream, const Knock& knock) {
                            threads_[knock.shard]->hand_over(*stream, knock);
                          });
      });
  for (int shard = 0; shard < options_.shards; ++shard) {
    threads_.push_back(std::make_unique<ServerThread>(options_, gate, shard));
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
  for (const auto& thread : threads_) thread->request_stop();
  bool saved = true;
  for (const auto& thread : threads_) saved = thread->join() && saved;
  threads_.clear();
  return saved;
}

}  // namespace gradsum::ps
