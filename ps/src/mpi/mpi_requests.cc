#include "ps/src/mpi/mpi_requests.h"

#include <algorithm>
#include <array>

#include "core/src/fail.h"

namespace gradsum::ps {

void check_mpi(int code, const char* function) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  fail("{}: {}", function, text.data());
}

void MpiRequests::send(const MpiChannel& channel, int rank, Tag tag,
                       std::span<const std::byte> bytes) {
  for (std::size_t offset = 0; offset < bytes.size(); offset += channel.chunk_bytes_max) {
    const auto count = static_cast<int>(std::min(channel.chunk_bytes_max, bytes.size() - offset));
    check_mpi(MPI_Isend(bytes.data() + offset, count, MPI_BYTE, rank, static_cast<int>(tag),
                        channel.comm, add()),
              "MPI_Isend");
  }
}

void MpiRequests::receive(const MpiChannel& channel, int rank, Tag tag,
                          std::span<std::byte> bytes) {
  for (std::size_t offset = 0; offset < bytes.size(); offset += channel.chunk_bytes_max) {
    const auto count = static_cast<int>(std::min(channel.chunk_bytes_max, bytes.size() - offset));
    check_mpi(MPI_Irecv(bytes.data() + offset, count, MPI_BYTE, rank, static_cast<int>(tag),
                        channel.comm, add()),
              "MPI_Irecv");
  }
}

bool MpiRequests::advance() {
  const std::size_t before = ended_;
  for (; !done(); ++ended_) {
    int ended = 0;
    check_mpi(MPI_Test(&requests_[ended_], &ended, MPI_STATUS_IGNORE), "MPI_Test");
    if (ended == 0) break;
  }
  return ended_ > before;
}

}  // namespace gradsum::ps
