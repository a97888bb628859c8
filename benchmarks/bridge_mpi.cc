#include <mpi.h>

#include <thread>

#include "benchmarks/bridge.h"
#include "benchmarks/echo.h"

namespace gradsum::bench {
namespace {

/// MPI's default error handler ends the job, so no result is checked.
struct Rank {
  int other;

  /// MPI_Recv would spin through the other sides' turns.
  void idle() const {
    for (int arrived = 0; arrived == 0;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      MPI_Iprobe(other, 0, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
    }
  }

  void send(const void* data, std::size_t bytes) const {
    MPI_Send(data, static_cast<int>(bytes), MPI_BYTE, other, 0, MPI_COMM_WORLD);
  }

  void receive(void* data, std::size_t bytes) const {
    MPI_Recv(data, static_cast<int>(bytes), MPI_BYTE, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
};

}  // namespace

extern "C" {

/// Rank 0 calls `body`, and rank 1 echoes.
const char* with_mpi_echo(void (*body)(const void*)) {
  return guarded([&] {
    MPI_Init(nullptr, nullptr);
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const Rank link = {1 - rank};
    if (rank == 0) {
      body(&link);
      end_echo(link);
    } else {
      echo(link);
    }
    MPI_Finalize();
  });
}

const char* time_mpi_echo(const void* link, const Array* out, const Array* back, int trips,
                          double* ms) {
  return guarded([&] {
    *ms = round_trip_ms(*static_cast<const Rank*>(link), out->tensor(), back->tensor(), trips);
  });
}
}
}  // namespace gradsum::bench
