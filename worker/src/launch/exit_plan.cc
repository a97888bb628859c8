#include "worker/src/launch/exit_plan.h"

#include <fmt/format.h>

#include <cstdio>
#include <thread>
#include <utility>

#include "ps/src/mpi/mpi_requests.h"
#include "ps/src/system/backoff.h"

namespace gradsum::detail {
namespace {

/// The others get this long to print what they know.
constexpr auto last_words_time = std::chrono::milliseconds(1500);

void carry_out(const ExitPlan& plan) {
  static_cast<void>(std::fflush(nullptr));
  if (plan.failed) {
    std::this_thread::sleep_for(last_words_time);
    MPI_Abort(plan.comm, 1);
  }
  // The others may not know that some rank is stuck, so they always report.
  if (plan.rank == plan.survivors.front() && !plan.stuck) return;
  const ps::MpiChannel channel = {.comm = plan.comm, .chunk_bytes_max = 8};
  const int first = plan.survivors.front();
  std::vector<std::byte> words(plan.survivors.size());
  ps::MpiRequests requests;
  if (plan.rank != first) requests.send(channel, first, ps::Tag::collective, {words.data(), 1});
  for (std::size_t i = 1; plan.rank == first && i < words.size(); ++i) {
    requests.receive(channel, plan.survivors[i], ps::Tag::collective, {&words[i], 1});
  }
  const ps::Clock::time_point deadline = ps::Clock::now() + plan.timeout;
  for (ps::Backoff backoff; !requests.done() && ps::Clock::now() < deadline; backoff.pause()) {
    requests.advance();
  }
  if (plan.rank != first) return;
  fmt::print(stderr, "gradsum: the job is complete; ending the ranks that it went on without\n");
  MPI_Abort(plan.comm, 0);
}

// MPI deletes the attributes of MPI_COMM_SELF first thing in MPI_Finalize, while all of it works.
int on_finalize(MPI_Comm /*self*/, int /*key*/, void* plan, void* /*extra*/) {
  try {
    carry_out(*static_cast<const ExitPlan*>(plan));
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "gradsum: %s\n", error.what()));
  }
  return MPI_SUCCESS;
}

}  // namespace

void finalize_without_barrier() {
  // MPI_T refuses to write it, and the environment is read before gradsum knows the job's options.
  if (bool* const parameter = ps::async_mpi_finalize()) *parameter = true;
}

void plan_exit(ExitPlan plan) {
  // Like MPI itself, it is the process's, and it must outlive the destructors that run at exit.
  static ExitPlan* const current = [] {
    auto* made = new ExitPlan;
    int key = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, made);
    return made;
  }();
  if (current->comm != MPI_COMM_NULL) MPI_Comm_free(&current->comm);
  *current = std::move(plan);
}

}  // namespace gradsum::detail
