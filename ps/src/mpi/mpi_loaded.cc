#include <dlfcn.h>

#include "core/src/fail.h"
#include "ps/src/mpi/mpi_library.h"

namespace gradsum::ps {
namespace {

/// Open MPI 3, 4 and 5 share this name, and so its binary interface.
constexpr const char* mpi_file = "libmpi.so.40";

/// It is never closed. Open MPI's plugins look for its symbols in the global scope.
void* open_mpi() { return dlopen(mpi_file, RTLD_NOW | RTLD_GLOBAL); }

}  // namespace

bool mpi_is_loaded() { return dlopen(mpi_file, RTLD_LAZY | RTLD_NOLOAD) != nullptr; }

std::string load_mpi() { return open_mpi() != nullptr ? "" : dlerror(); }

void* mpi_symbol(const char* name) {
  void* const library = open_mpi();
  void* const symbol = library != nullptr ? dlsym(library, name) : nullptr;
  if (symbol == nullptr) fail("run: cannot use Open MPI's library: {}", dlerror());
  return symbol;
}

bool* async_mpi_finalize() {
  return static_cast<bool*>(dlsym(open_mpi(), "ompi_async_mpi_finalize"));
}

}  // namespace gradsum::ps
