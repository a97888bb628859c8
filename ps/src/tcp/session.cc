#include "ps/src/tcp/session.h"

#include <algorithm>
#include <utility>

#include "ps/src/protocol/codec.h"

namespace gradsum::ps {
namespace {

std::string consistency_of(const control::Join& job) {
  return to_string(Consistency{job.slack < 0, static_cast<std::uint32_t>(std::max(job.slack, 0))});
}

std::string faults_of(const control::Join& job) {
  return fmt::format("replicas={} and drop_workers={}", std::max(job.replicas, 1U),
                     job.drops_workers != 0);
}

}  // namespace

Frame abort_frame(const std::string& reason) {
  return encode(Envelope<Reply>{.body = Abort{reason}});
}

void refuse(Connection& connection, const std::string& reason) {
  connection.send(abort_frame(reason));
  connection.close();
}

std::string refusal_in(const Frame& frame) {
  const Message message = decode(frame, 0);
  const auto* reply = std::get_if<Envelope<Reply>>(&message);
  const auto* failed = reply != nullptr ? std::get_if<Abort>(&reply->body) : nullptr;
  return failed != nullptr ? failed->reason : "it answered what was not asked";
}

std::string starvation(const std::string& who, const std::string& trouble,
                       const std::string& from) {
  return fmt::format("{} ran {} from {}", who, trouble, from);
}

std::string Session::loss_of(int worker, const Connection& connection,
                             const std::string& trouble) const {
  const std::string name = fmt::format("worker {} ({})", worker, connection.peer());
  if (connection.starved())
    return starvation(fmt::format("the server of shard {}", job_.shard), trouble, name);
  return fmt::format("lost {}: {}", name,
                     trouble.empty() ? "it disconnected without leaving" : trouble);
}

std::optional<std::string> Session::conflict(int worker, const control::Join& request) const {
  const auto differ = [&](const char* what, const auto& first, const auto& second) {
    return fmt::format("worker {} has {}{}, but worker {} has {}", first_worker_, what, first,
                       worker, second);
  };
  if (request.workers != job_.workers) return differ("size ", job_.workers, request.workers);
  if (request.replicas != job_.replicas || request.drops_workers != job_.drops_workers) {
    return differ("", faults_of(job_), faults_of(request));
  }
  if (request.servers != job_.servers || request.shards != job_.shards || !holds(request)) {
    return fmt::format("workers {} and {} list different servers, or the same in another order",
                       first_worker_, worker);
  }
  if (request.slack != job_.slack) {
    return differ("consistency ", consistency_of(job_), consistency_of(request));
  }
  if (request.replicas > 0 && request.timeout_ms != job_.timeout_ms) {
    return differ("timeout_ms ", job_.timeout_ms, request.timeout_ms);
  }
  if (request.caller == control::Caller::worker && has_come(worker, request)) {
    return fmt::format("two workers have rank {}", worker);
  }
  return std::nullopt;
}

void Session::seat(int worker, const control::Join& request,
                   std::shared_ptr<Connection> connection) {
  if (first_worker_ < 0) first_worker_ = worker;
  connection->send({.kind = control::welcome, .call = job_.id});
  if (request.caller != control::Caller::partner) {
    // With a floor, since a busy host can keep a live worker's heartbeat back for a while.
    connection->expect_life(
        std::chrono::milliseconds(std::max<std::uint64_t>(request.timeout_ms, 1000)));
  }
  admit(worker, request, std::move(connection));
}

}  // namespace gradsum::ps
