#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "core/src/fail.h"
#include "core/src/parallel.h"
#include "ps/src/mpi/mpi_api.h"
#include "ps/src/mpi/mpi_transport.h"
#include "worker/src/collectives/mpi_communicator.h"
#include "worker/src/launch/exit_plan.h"
#include "worker/src/launch/hosted.h"
#include "worker/src/launch/mesh.h"
#include "worker/src/launch/standalone.h"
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

class MpiRanks final : public Ranks {
 public:
  MpiRanks(MPI_Comm parent, const RunOptions& options, const BufferPool& buffers)
      : timeout_(options.timeout_ms),
        outlives_faults_(outlives_faults(options)),
        roles_{.servers = options.connect.empty() ? options.servers : 0} {
    check_mpi(MPI_Comm_rank(parent, &roles_.rank), "MPI_Comm_rank");
    check_mpi(MPI_Comm_size(parent, &roles_.ranks), "MPI_Comm_size");
    channel_.chunk_bytes_max = static_cast<std::size_t>(options.chunk_bytes_max);
    ps::MpiRequests requests;
    check_mpi(MPI_Comm_idup(parent, &channel_.comm, requests.add()), "MPI_Comm_idup");
    await(requests, parent, timeout_, "call it", [] {});
    check_mpi(MPI_Comm_set_errhandler(channel_.comm, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    try {
      locality_ = greet(options, roles_, together_);
      roles_.local_rank = locality_.local_rank;
      open_transport(options, buffers);
    } catch (...) {
      MPI_Comm_free(&channel_.comm);
      throw;
    }
    if (outlives_faults_) finalize_without_barrier();
    ++jobs_running;
  }

  ~MpiRanks() override {
    // Its server goes on until all workers have hung up, this one among them.
    standalone_.reset();
    if (hosted_ && finished_) hosted_->wait();
  }

  std::optional<int> serve_alone() override {
    if (!hosted_ || standalone_) return std::nullopt;
    const std::optional<std::string> failure = hosted_->wait();
    if (failure) log_of(roles_)(*failure);
    --jobs_running;
    return failure ? 1 : 0;
  }

  ps::Roles roles() const override { return roles_; }
  int neighbours() const override { return locality_.neighbours; }
  ps::MessageTransport& transport() override {
    return standalone_ ? standalone_->transport() : *transport_;
  }

  std::optional<BufferPool> outgoing() const override {
    return standalone_ ? standalone_->outgoing() : memory_->buffers();
  }
  std::vector<std::string> remote_shards() const override {
    return standalone_ ? standalone_->remote_shards() : Ranks::remote_shards();
  }

  bool allows_threads() const override {
    if (over_tcp_) return true;
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    return level == MPI_THREAD_MULTIPLE;
  }

  std::unique_ptr<Communicator> communicator(ps::Node& node) override {
    return make_mpi_communicator(channel_, node, locality_.hosts);
  }

  void finish(ps::Node& node) override {
    if (outlives_faults_) return finish_without_mpi(node);
    Stopping stopping(node, channel_.comm);
    // A rank that is finished waits here for as long as the others work, so there is no timeout.
    // A failure may still be on its way from shard to worker, and cause more messages. Nothing is
    // in flight once two counts in a row find as many frames received as sent, and no new ones.
    std::array<std::int64_t, 3> earlier = {-1, -1, -1};
    while (true) {
      // What is sent to standalone servers is received by no rank.
      const ps::FrameCounts frames = standalone_ ? ps::FrameCounts() : transport_->frames();
      const std::array<std::int64_t, 3> own = {frames.sent, frames.received,
                                               node.failure() ? 1 : 0};
      std::array<std::int64_t, 3> total{};
      ps::MpiRequests count;
      check_mpi(MPI_Iallreduce(own.data(), total.data(), 3, MPI_INT64_T, MPI_SUM, channel_.comm,
                               count.add()),
                "MPI_Iallreduce");
      stopping.serve_until([&](ps::Backoff& /*backoff*/) { return count.advance(); }, false);
      if (total[0] == total[1] && total == earlier) break;
      earlier = total;
    }
    if (standalone_ && earlier[2] > 0) node.abort("another rank has failed");
    if (!over_tcp_) {
      stopping.serve_until([&](ps::Backoff& /*backoff*/) { return !transport_->busy(); }, true);
    }
    MPI_Comm_free(&channel_.comm);
    --jobs_running;
  }

 private:
  /// Some ranks may be gone, so the shards say when all workers are done.
  void finish_without_mpi(ps::Node& node) {
    const ps::Router& router = standalone_->router();
    try {
      node.wait_until([&](Clock::duration /*waited*/) { return router.finished(); });
    } catch (const Error& error) {
      node.abort(error.what());
    }
    finished_ = true;
    --jobs_running;
    const std::vector<int> dropped = node.dropped();
    if (std::ranges::binary_search(dropped, roles_.rank)) return;
    ExitPlan plan = {.comm = channel_.comm,
                     .rank = roles_.rank,
                     .stuck = router.has_silent_server() || !dropped.empty(),
                     .failed = node.failure().has_value(),
                     .timeout = timeout_};
    for (int worker = 0; worker < roles_.workers(); ++worker) {
      if (!std::ranges::binary_search(dropped, worker)) plan.survivors.push_back(worker);
    }
    plan_exit(std::move(plan));
  }

  void await(ps::MpiRequests& requests, MPI_Comm comm, milliseconds limit, const char* deed,
             const std::function<void()>& meanwhile) const {
    const Clock::time_point deadline = Clock::now() + limit;
    for (ps::Backoff backoff; !requests.advance(); backoff.pause()) {
      meanwhile();
      if (Clock::now() < deadline) continue;
      // MPI can neither cancel a collective nor say who has not joined it.
      fmt::print(stderr, "gradsum: rank {}: run: waited {} ms for all {} ranks to {}\n",
                 roles_.rank, limit.count(), roles_.ranks, deed);
      abort_ranks(comm);
    }
  }

  /// As Allgather says, for up to 510 bytes.
  std::vector<std::string> allgather(const std::string& own,
                                     const std::function<void()>& meanwhile) const {
    struct Note {
      std::uint16_t size;
      std::array<char, 510> text;
    } note{};
    note.size = static_cast<std::uint16_t>(own.copy(note.text.data(), note.text.size()));
    std::vector<Note> notes(static_cast<std::size_t>(roles_.ranks));
    ps::MpiRequests requests;
    check_mpi(MPI_Iallgather(&note, sizeof note, MPI_BYTE, notes.data(), sizeof note, MPI_BYTE,
                             channel_.comm, requests.add()),
              "MPI_Iallgather");
    // A little longer than another rank may take, because its own error says more.
    await(requests, channel_.comm, timeout_ + milliseconds(2000), "connect", meanwhile);
    std::vector<std::string> all;
    all.reserve(notes.size());
    for (const Note& each : notes) all.emplace_back(each.text.data(), each.size);
    return all;
  }

  /// Collective. A secret that rank 0 makes for this job.
  std::string share_secret() const { return gather(together_, ps::random_secret).front(); }

  void open_transport(const RunOptions& options, const BufferPool& buffers) {
    over_tcp_ = !options.connect.empty() || options.transport == Transport::tcp;
    memory_ = make_shared_memory(options, roles_);
    if (!over_tcp_) {
      transport_ =
          std::make_unique<ps::MpiTransport>(channel_, roles_, buffers, memory_, locality_.hosts);
    } else if (options.connect.empty() && !outlives_faults_) {
      transport_ = connect_ranks(options, roles_, locality_.one_host, share_secret(), buffers,
                                 memory_, together_);
    } else {
      const RunOptions served = options.connect.empty() ? host_servers(options) : options;
      const std::string name = share_secret();
      const auto join = [&] {
        if (roles_.rank < roles_.workers()) standalone_.emplace(served, roles_, name, buffers);
        return std::string();
      };
      gather(together_, join);
    }
  }

  /// Starts the ranks' own servers, and returns options that lead to them.
  RunOptions host_servers(RunOptions options) {
    options.token = share_secret();
    options.tls_ca_file.clear();
    const auto start = [&]() -> std::string {
      if (roles_.shard_of_rank(roles_.rank) < 0) return {};
      const int threads = options.threads > 0
                              ? options.threads
                              : std::max(1, allowed_processors() / locality_.neighbours);
      hosted_.emplace(options, roles_, listening_host(options, locality_.one_host), threads);
      return hosted_->address();
    };
    options.connect = gather(together_, start);
    std::erase(options.connect, std::string());
    return options;
  }

  Allgather together_ = std::bind_front(&MpiRanks::allgather, this);
  milliseconds timeout_;
  bool outlives_faults_;
  bool finished_ = false;
  ps::Roles roles_;
  ps::MpiChannel channel_;
  Locality locality_;
  bool over_tcp_ = false;
  std::shared_ptr<ps::SharedMemory> memory_;
  std::optional<Hosted> hosted_;
  /// One of these two is there, except on a rank that only has `hosted_`.
  std::unique_ptr<ps::MessageTransport> transport_;
  std::optional<Standalone> standalone_;
};

}  // namespace

std::unique_ptr<Ranks> join_ranks(const RunOptions& options,
                                  const std::optional<Launcher>& launcher,
                                  const BufferPool& buffers) {
  const bool offered = launcher && launcher->offers_mpi;
  if (!offered && !options.communicator && !ps::mpi_is_loaded()) return nullptr;
  if (const std::string trouble = ps::load_mpi(); !trouble.empty()) {
    if (options.communicator) fail("run: a communicator needs Open MPI's library: {}", trouble);
    return nullptr;
  }
  int initialized = 0;
  int finalized = 0;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  if (finalized != 0) fail("run: the program has already called MPI_Finalize");
  if (initialized == 0) {
    if (options.communicator) fail("run: a communicator was given, but MPI is not initialised");
    if (!offered) return nullptr;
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
  // Under another MPI's launcher, MPI_Init makes each process a world of its own.
  const bool cut_off = size == 1 && !options.communicator && launcher && launcher->has_several();
  if (cut_off || (size == 1 && (options.servers == 0 || !offered))) return nullptr;
  return std::make_unique<MpiRanks>(parent, options, buffers);
}

std::string mpi_launch_remedy() {
  if (const std::string trouble = ps::load_mpi(); !trouble.empty()) {
    return fmt::format(
        "use the mpirun of Open MPI 4 or 5 with its library on LD_LIBRARY_PATH, as that cannot be "
        "loaded now ({})",
        trouble);
  }
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> version{};
  int length = 0;
  MPI_Get_library_version(version.data(), &length);
  const std::string_view text = version.data();
  return fmt::format(
      "start them with the mpirun of the MPI that gradsum uses ({}), or with srun "
      "--mpi=pmix",
      text.substr(0, text.find_first_of(",\n")));
}

}  // namespace gradsum::detail
