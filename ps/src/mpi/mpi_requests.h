#pragma once

#include <cstddef>
#include <span>

#include "core/src/recycling.h"
#include "ps/src/mpi/mpi_api.h"

namespace gradsum::ps {

/// Throws Error with MPI's text unless `code` is MPI_SUCCESS.
void check_mpi(int code, const char* function);

/// Traffic on one communicator is told apart by these.
enum class Tag : int { head, body, collective };

/// Where transfers go. MPI counts are `int`, so transfers are cut into chunks.
struct MpiChannel {
  MPI_Comm comm = MPI_COMM_NULL;
  std::size_t chunk_bytes_max = 0;
};

/// Non-blocking operations that are awaited together. Their memory must outlive them.
class MpiRequests {
 public:
  /// A place for the handle of an operation about to start.
  MPI_Request* add() { return &requests_.emplace_back(MPI_REQUEST_NULL); }
  void send(const MpiChannel& channel, int rank, Tag tag, std::span<const std::byte> bytes);
  void receive(const MpiChannel& channel, int rank, Tag tag, std::span<std::byte> bytes);

  /// Returns whether another one has ended.
  bool advance();
  bool done() const { return ended_ == requests_.size(); }

 private:
  RecycledVector<MPI_Request> requests_;
  std::size_t ended_ = 0;
};

}  // namespace gradsum::ps
