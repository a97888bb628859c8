#pragma once

#include <string>

// MPI is either linked (mpi_linked.cc), or Open MPI is loaded when it is first needed
// (mpi_loaded.cc), so that a wheel runs where there is none.

namespace gradsum::ps {

/// Whether the process has the library already. If not, nobody has initialised MPI.
bool mpi_is_loaded();
/// Makes MPI's functions and constants usable, and returns nothing; or returns why it cannot.
std::string load_mpi();
/// Open MPI's parameter async_mpi_finalize, from its ompi/runtime/params.h. Null for other MPIs.
bool* async_mpi_finalize();
/// Only where the library is loaded. Throws Error if it cannot be, or lacks the symbol.
void* mpi_symbol(const char* name);

}  // namespace gradsum::ps
