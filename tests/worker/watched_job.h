#pragma once

#include <gradsum/worker/worker.h>

#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "ps/src/protocol/codec.h"
#include "worker/src/job.h"

namespace gradsum::test {

/// What has passed between a worker and its shard, both ways.
struct Traffic {
  std::int64_t messages = 0;
  /// Of the encoded frames.
  std::int64_t bytes = 0;
  std::int64_t rows_pulled = 0;
  std::int64_t rows_pushed = 0;
  /// Those that the messages have carried. A shard keeps the ids of a pull for its push.
  std::int64_t ids_pushed = 0;
  /// The rows that have come in answer to refreshes.
  std::int64_t rows_refreshed = 0;
};

/// Counts the messages that it passes on within the process.
class Tap final : public ps::MessageTransport {
 public:
  std::optional<ps::Message> receive() override { return local_.receive(); }
  bool busy() const override { return local_.busy(); }

  void send(ps::Message message) override {
    const ps::Frame frame = ps::encode(message);
    ++traffic.messages;
    traffic.bytes += std::ssize(ps::encode_head(frame));
    for (const ps::Bytes& array : frame.arrays) {
      traffic.bytes += static_cast<std::int64_t>(ps::padded(array.size()));
    }
    if (const auto* request = std::get_if<ps::Envelope<ps::Request>>(&message)) {
      count_rows(request->body);
    } else if (const auto* rows =
                   std::get_if<ps::Rows>(&std::get<ps::Envelope<ps::Reply>>(message).body)) {
      traffic.rows_refreshed += std::ssize(rows->changed);
    }
    local_.send(std::move(message));
  }

  Traffic traffic;

 private:
  void count_rows(const ps::Request& request) {
    std::span<const ps::Update> updates;
    if (const auto* pull = std::get_if<ps::Pull>(&request)) {
      traffic.rows_pulled += std::ssize(pull->ids);
    }
    if (const auto* step = std::get_if<ps::Step>(&request)) updates = step->updates;
    if (const auto* flush = std::get_if<ps::Flush>(&request)) updates = flush->updates;
    if (const auto* leave = std::get_if<ps::Leave>(&request)) updates = leave->last.updates;
    if (const auto* push = std::get_if<ps::Push>(&request)) updates = {&push->update, 1};
    for (const ps::Update& update : updates) {
      traffic.rows_pushed += std::max<std::int64_t>(std::ssize(update.ids), update.batch.count);
      traffic.ids_pushed += std::ssize(update.ids);
    }
  }

  ps::LocalTransport local_;
};

/// A worker and one shard on the calling thread, whose messages are those of two processes.
struct WatchedJob {
  explicit WatchedJob(std::string_view consistency, ps::ShardOptions shard = {})
      : node(tap, ps::ClientOptions{{"the shard"}, std::chrono::seconds(60), 64 << 20},
             std::move(shard), ""),
        shared(std::make_shared<detail::Job>(
            detail::JobOptions{.consistency = parse_consistency(consistency, "job")}, node, pool,
            BufferPool(), nullptr)),
        worker(shared) {}

  /// Since the last call.
  Traffic take_traffic() { return std::exchange(tap.traffic, {}); }

  Tap tap;
  ThreadPool pool{1};
  ps::Node node;
  std::shared_ptr<detail::Job> shared;
  Worker worker;
};

}  // namespace gradsum::test
