#include "worker/src/launch/parting.h"

#include <fmt/format.h>

#include <cstdio>
#include <thread>
#include <utility>

#include "ps/src/net/backoff.h"
#include "ps/src/net/mpi_requests.h"

namespace gradsum::detail {
namespace {

/// The others get this long to print what they know.
constexpr auto last_words_time = std::chrono::milliseconds(1500);

void part(const Parting& parting) {
  static_cast<void>(std::fflush(nullptr));
  if (parting.failed) {
    std::this_thread::sleep_for(last_words_time);
    MPI_Abort(parting.comm, 1);
  }
  // The others may not know that some rank is stuck, so they always report.
  if (parting.rank == parting.survivors.front() && !parting.stuck) return;
  const ps::MpiChannel channel = {.comm = parting.comm, .chunk_bytes_max = 8};
  const int first = parting.survivors.front();
  std::vector<std::byte> words(parting.survivors.size());
  ps::MpiRequests requests;
  if (parting.rank != first) requests.send(channel, first, ps::Tag::collective, {words.data(), 1});
  for (std::size_t i = 1; parting.rank == first && i < words.size(); ++i) {
    requests.receive(channel, parting.survivors[i], ps::Tag::collective, {&words[i], 1});
  }
  const ps::Clock::time_point deadline = ps::Clock::now() + parting.timeout;
  for (ps::Backoff backoff; !requests.done() && ps::Clock::now() < deadline; backoff.pause()) {
    requests.advance();
  }
  if (parting.rank != first) return;
  fmt::print(stderr, "gradsum: the job is complete; ending the ranks that it went on without\n");
  MPI_Abort(parting.comm, 0);
}

// MPI deletes the attributes of MPI_COMM_SELF first thing in MPI_Finalize, while all of it works.
int on_finalize(MPI_Comm /*self*/, int /*key*/, void* parting, void* /*extra*/) {
  try {
    part(*static_cast<const Parting*>(parting));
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

void plan_parting(Parting parting) {
  // Like MPI itself, it is the process's, and it must outlive the destructors that run at exit.
  static Parting* const plan = [] {
    auto* made = new Parting;
    int key = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, made);
    return made;
  }();
  if (plan->comm != MPI_COMM_NULL) MPI_Comm_free(&plan->comm);
  *plan = std::move(parting);
}

}  // namespace gradsum::detail
