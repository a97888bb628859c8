#include <gradsum/worker/run.h>

#include <algorithm>
#include <cstdio>
#include <exception>

#include "core/src/fail.h"
#include "core/src/parallel.h"
#include "ps/src/checkpoint/file_system.h"
#include "worker/src/job.h"
#include "worker/src/launch/ranks.h"

namespace gradsum {
namespace {

using detail::Ranks;

/// A job of one process.
class Alone final : public Ranks {
 public:
  ps::Roles roles() const override { return {}; }
  int neighbours() const override { return 1; }
  bool allows_threads() const override { return false; }
  ps::Transport& transport() override { return transport_; }
  std::unique_ptr<detail::Communicator> communicator(ps::Node& /*node*/) override {
    return nullptr;
  }
  void finish(ps::Node& /*node*/) override {}

 private:
  ps::LocalTransport transport_;
};

void validate(const RunOptions& options) {
  const auto require = [](const char* name, std::int64_t value, std::int64_t low,
                          std::int64_t high) {
    if (value < low || value > high) {
      fail("run: expected {} from {} to {}, got {}", name, low, high, value);
    }
  };
  require("servers", options.servers, 0, 1 << 20);
  require("threads", options.threads, 0, 1024);
  require("timeout_ms", options.timeout_ms, 1, std::int64_t{1} << 40);
  require("queue_bytes_max", options.queue_bytes_max, 1, std::int64_t{1} << 40);
  require("chunk_bytes_max", options.chunk_bytes_max, 8, 1 << 30);
}

std::optional<ps::ClientOptions> client_options(const RunOptions& options, const Ranks& ranks) {
  const ps::Roles roles = ranks.roles();
  if (roles.rank >= roles.workers()) return std::nullopt;
  ps::ClientOptions client = {.timeout = std::chrono::milliseconds(options.timeout_ms),
                              .queue_bytes_max = static_cast<std::size_t>(options.queue_bytes_max)};
  const char* caveat = ranks.allows_threads()
                           ? ""
                           : ", whose shard only answers inside gradsum's calls because MPI was "
                             "initialised without MPI_THREAD_MULTIPLE";
  for (int shard = 0; shard < roles.shards(); ++shard) {
    client.shard_names.push_back(
        roles.servers > 0 ? fmt::format("server {} (rank {})", shard, roles.rank_of_shard(shard))
                          : fmt::format("worker {}{}", shard, caveat));
  }
  return client;
}

std::optional<ps::ShardOptions> shard_options(ps::Roles roles, ThreadPool& pool,
                                              const BufferPool& buffers) {
  const int shard = roles.shard_of_rank(roles.rank);
  if (shard < 0) return std::nullopt;
  return ps::ShardOptions{shard, roles.shards(), roles.workers(), &pool, buffers, ps::real_files()};
}

int run_rank(const RunOptions& options, Ranks& ranks, const BufferPool& buffers,
             const std::function<void(Worker&)>& function) {
  const ps::Roles roles = ranks.roles();
  ThreadPool pool(options.threads > 0 ? options.threads
                                      : std::max(1, allowed_processors() / ranks.neighbours()));
  ps::Node node(ranks.transport(), client_options(options, ranks),
                shard_options(roles, pool, buffers),
                roles.ranks == 1 ? "gradsum: " : fmt::format("gradsum: rank {}: ", roles.rank));
  const auto abort = [&](const char* what) {
    node.abort(roles.ranks == 1 ? what : fmt::format("{} (on rank {})", what, roles.rank));
  };
  // It lasts until all ranks have finished, because the others' NCCL may route through this one's.
  std::shared_ptr<detail::Job> job;
  try {
    if (roles.rank >= roles.workers()) {
      node.serve();
    } else {
      if (ranks.allows_threads()) node.start_background();
      const detail::JobOptions place = {roles.rank, roles.workers(), roles.shards(),
                                        roles.local_rank,
                                        ps::parse_consistency(options.consistency, "run")};
      job = std::make_shared<detail::Job>(place, node, pool, buffers, ranks.communicator(node));
      Worker worker(job);
      function(worker);
      job->leave();
    }
  } catch (const std::exception& error) {
    abort(error.what());
  } catch (...) {
    abort("the worker threw something that is not a std::exception");
  }
  node.stop_background();
  node.report();
  ranks.finish(node);
  node.report();
  return node.failure() ? 1 : 0;
}

}  // namespace

int run(const RunOptions& options, const std::function<void(Worker&)>& function) {
  try {
    validate(options);
    const BufferPool buffers;
    std::unique_ptr<Ranks> ranks = detail::join_ranks(options, buffers);
    if (!ranks) ranks = std::make_unique<Alone>();
    return run_rank(options, *ranks, buffers, function);
  } catch (const std::exception& error) {
    fmt::print(stderr, "gradsum: {}\n", error.what());
    return 1;
  }
}

}  // namespace gradsum
