#include <gradsum/worker/connect.h>
#include <gradsum/worker/run.h>

#include <cstdio>
#include <exception>

#include "core/src/fail.h"
#include "worker/src/launch/participant.h"
#include "worker/src/launch/standalone.h"

namespace gradsum {

using detail::Participant;

int run(const RunOptions& options, const std::function<void(Worker&)>& function) {
  try {
    detail::validate(options, "run");
    const BufferPool buffers;
    std::unique_ptr<detail::Ranks> ranks = detail::join_ranks(options, buffers);
    if (!ranks && !options.connect.empty()) {
      ranks = std::make_unique<detail::Standalone>(options, ps::Roles(),
                                                   std::to_string(ps::random_id()), buffers);
    }
    if (!ranks) ranks = std::make_unique<detail::Alone>();
    if (const std::optional<int> status = ranks->serve_alone()) return *status;
    return Participant(options, std::move(ranks), buffers).run(function);
  } catch (const std::exception& error) {
    fmt::print(stderr, "gradsum: {}\n", error.what());
    return 1;
  }
}

Worker connect(const ConnectOptions& options) {
  const RunOptions own = {.consistency = options.consistency,
                          .connect = options.servers,
                          .token = options.token,
                          .tls_ca_file = options.tls_ca_file,
                          .threads = options.threads,
                          .timeout_ms = options.timeout_ms,
                          .interrupted = options.interrupted,
                          .replicas = options.replicas,
                          .drop_workers = options.drop_workers,
                          .timeline = options.timeline,
                          .late_timeout_ms = options.late_timeout_ms};
  detail::validate(own, "connect");
  if (options.servers.empty()) fail("connect: expected at least one server, got none");
  if (options.rank < 0 || options.rank >= options.size) {
    fail("connect: expected a rank from 0 to size - 1, got rank {} and size {}", options.rank,
         options.size);
  }
  const ps::Roles roles = {.rank = options.rank, .ranks = options.size, .local_rank = options.rank};
  const BufferPool buffers;
  return Participant::into_worker(std::make_unique<Participant>(
      own, std::make_unique<detail::Standalone>(own, roles, options.job, buffers), buffers));
}

Worker local(const LocalOptions& options) {
  const RunOptions own = {.threads = options.threads};
  detail::validate(own, "local");
  return Participant::into_worker(
      std::make_unique<Participant>(own, std::make_unique<detail::Alone>(), BufferPool()));
}

}  // namespace gradsum
