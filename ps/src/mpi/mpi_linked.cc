#include "ps/src/mpi/mpi_library.h"

extern "C" __attribute__((weak)) bool ompi_async_mpi_finalize;

namespace gradsum::ps {

bool mpi_is_loaded() { return true; }
std::string load_mpi() { return {}; }
bool* async_mpi_finalize() { return &ompi_async_mpi_finalize; }

}  // namespace gradsum::ps
