#include <mpi.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "core/src/fail.h"
#include "ps/src/net/mpi_transport.h"
#include "worker/src/collectives/mpi_communicator.h"
#include "worker/src/launch/ranks.h"
#include "worker/src/launch/stopping.h"

namespace gradsum::detail {
namespace {

using ps::check_mpi;
using ps::Clock;
using std::chrono::milliseconds;

/// MPI starts once in a process, so it is ended at exit and not by the job that started it. An exit
/// from inside a job skips that: MPI_Finalize would wait for ranks that are waiting for this one.
std::atomic<int> jobs_running{0};

void finalize_at_exit() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (finalized == 0 && jobs_running == 0) MPI_Finalize();
}

/// What each rank tells the others at the start.
struct Greeting {
  std::int64_t servers;
  std::int64_t chunk_bytes_max;
  std::uint64_t host;
  std::uint64_t processors;
};

template <class T>
std::uint64_t hash_bytes(const T& value) {
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(&value), sizeof value});
}

Greeting own_greeting(const RunOptions& options) {
  std::array<char, 256> host{};
  std::array<cpu_set_t, 8> mask{};
  gethostname(host.data(), host.size());
  sched_getaffinity(0, sizeof mask, mask.data());
  return {options.servers, options.chunk_bytes_max, hash_bytes(host), hash_bytes(mask)};
}

class MpiRanks final : public Ranks {
 public:
  MpiRanks(MPI_Comm parent, const RunOptions& options, const BufferPool& buffers)
      : timeout_(options.timeout_ms), roles_{.servers = options.servers} {
    check_mpi(MPI_Comm_rank(parent, &roles_.rank), "MPI_Comm_rank");
    check_mpi(MPI_Comm_size(parent, &roles_.ranks), "MPI_Comm_size");
    channel_.chunk_bytes_max = static_cast<std::size_t>(options.chunk_bytes_max);
    const std::vector<Greeting> greetings = greet(parent, options);
    const Greeting& first = greetings[0];
    for (int rank = 0; rank < roles_.ranks; ++rank) {
      const Greeting& other = greetings[rank];
      if (other.servers != first.servers || other.chunk_bytes_max != first.chunk_bytes_max) {
        MPI_Comm_free(&channel_.comm);
        fail(
            "run: the ranks disagree: rank 0 has servers={}, chunk_bytes_max={}, but rank {} has "
            "servers={}, chunk_bytes_max={}",
            first.servers, first.chunk_bytes_max, rank, other.servers, other.chunk_bytes_max);
      }
      if (other.host != greetings[roles_.rank].host) continue;
      roles_.local_rank += rank < roles_.rank ? 1 : 0;
      neighbours_ += other.processors == greetings[roles_.rank].processors ? 1 : 0;
    }
    if (roles_.workers() < 1) {
      MPI_Comm_free(&channel_.comm);
      fail("run: servers={} needs at least {} ranks, so that one is a worker; got {}",
           roles_.servers, std::int64_t{roles_.servers} + 1, roles_.ranks);
    }
    transport_.emplace(channel_, roles_, buffers);
    ++jobs_running;
  }

  ps::Roles roles() const override { return roles_; }
  int neighbours() const override { return neighbours_; }
  ps::Transport& transport() override { return *transport_; }

  bool allows_threads() const override {
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    return level == MPI_THREAD_MULTIPLE;
  }

  std::unique_ptr<Communicator> communicator(ps::Node& node) override {
    return make_mpi_communicator(channel_, node, timeout_);
  }

  void finish(ps::Node& node) override {
    Stopping stopping(node, channel_.comm);
    // A rank that is finished waits here for as long as the others work, so there is no timeout.
    // A failure may still be on its way from shard to worker, and cause more messages. Nothing is
    // in flight once two counts in a row find as many frames received as sent, and no new ones.
    std::array<std::int64_t, 2> earlier = {-1, -1};
    while (true) {
      const std::array<std::int64_t, 2> own = {transport_->frames_sent(),
                                               transport_->frames_received()};
      std::array<std::int64_t, 2> total{};
      ps::MpiRequests count;
      check_mpi(MPI_Iallreduce(own.data(), total.data(), 2, MPI_INT64_T, MPI_SUM, channel_.comm,
                               count.add()),
                "MPI_Iallreduce");
      stopping.serve_until([&](ps::Backoff& /*backoff*/) { return count.advance(); }, false);
      if (total[0] == total[1] && total == earlier) break;
      earlier = total;
    }
    stopping.serve_until([&](ps::Backoff& /*backoff*/) { return !transport_->busy(); }, true);
    MPI_Comm_free(&channel_.comm);
    --jobs_running;
  }

 private:
  std::vector<Greeting> greet(MPI_Comm parent, const RunOptions& options) {
    ps::MpiRequests requests;
    const auto wait = [&] {
      const Clock::time_point deadline = Clock::now() + timeout_;
      for (ps::Backoff backoff; !requests.advance(); backoff.pause()) {
        if (Clock::now() < deadline) continue;
        // MPI can neither cancel a collective nor say who has not joined it.
        fmt::print(stderr, "gradsum: rank {}: run: waited {} ms for all {} ranks to call it\n",
                   roles_.rank, timeout_.count(), roles_.ranks);
        abort_ranks(parent);
      }
    };
    check_mpi(MPI_Comm_idup(parent, &channel_.comm, requests.add()), "MPI_Comm_idup");
    wait();
    check_mpi(MPI_Comm_set_errhandler(channel_.comm, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");

    const Greeting own = own_greeting(options);
    std::vector<Greeting> all(static_cast<std::size_t>(roles_.ranks));
    check_mpi(MPI_Iallgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE,
                             channel_.comm, requests.add()),
              "MPI_Iallgather");
    wait();
    return all;
  }

  milliseconds timeout_;
  ps::Roles roles_;
  ps::MpiChannel channel_;
  int neighbours_ = 0;
  std::optional<ps::MpiTransport> transport_;
};

}  // namespace

std::unique_ptr<Ranks> join_ranks(const RunOptions& options, const BufferPool& buffers) {
  int initialized = 0;
  int finalized = 0;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  if (finalized != 0) fail("run: the program has already called MPI_Finalize");
  if (initialized == 0) {
    if (options.communicator) fail("run: a communicator was given, but MPI is not initialised");
    if (!started_by_launcher()) return nullptr;
    int level = 0;
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level), "MPI_Init_thread");
    std::atexit(finalize_at_exit);
  }
  MPI_Comm parent = options.communicator ? MPI_Comm_f2c(*options.communicator) : MPI_COMM_WORLD;
  if (parent == MPI_Comm{} || parent == MPI_COMM_NULL) {
    fail("run: {} is not a communicator that this rank belongs to",
         options.communicator.value_or(0));
  }
  int size = 0;
  check_mpi(MPI_Comm_size(parent, &size), "MPI_Comm_size");
  if (size == 1 && (options.servers == 0 || !started_by_launcher())) return nullptr;
  return std::make_unique<MpiRanks>(parent, options, buffers);
}

}  // namespace gradsum::detail
