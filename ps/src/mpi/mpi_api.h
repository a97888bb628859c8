#pragma once

// gradsum's sources include this instead of <mpi.h>. Where the library is loaded and not linked, it
// turns MPI's names into look-ups, so they may be used only after load_mpi() has succeeded.

#include <mpi.h>

#include "ps/src/mpi/mpi_library.h"

#ifdef GRADSUM_LOAD_MPI

#ifndef OPEN_MPI
#error "GRADSUM_LOAD_MPI needs the headers of Open MPI"
#endif

// Each use looks its symbol up once.
#define GRADSUM_MPI_SYMBOL(type, name)                                                   \
  ([] {                                                                                  \
    static const auto symbol = reinterpret_cast<type>(::gradsum::ps::mpi_symbol(#name)); \
    return symbol;                                                                       \
  }())
#define GRADSUM_MPI_FUNCTION(name) GRADSUM_MPI_SYMBOL(decltype(&::name), name)

// Open MPI's constants, such as MPI_COMM_WORLD, are the addresses of objects in its library.
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL GRADSUM_MPI_SYMBOL

// A function that is used and not listed here stays undefined, and scripts/check-wheel fails.
#define MPI_Abort GRADSUM_MPI_FUNCTION(MPI_Abort)
#define MPI_Comm_create_keyval GRADSUM_MPI_FUNCTION(MPI_Comm_create_keyval)
#define MPI_Comm_f2c GRADSUM_MPI_FUNCTION(MPI_Comm_f2c)
#define MPI_Comm_free GRADSUM_MPI_FUNCTION(MPI_Comm_free)
#define MPI_Comm_idup GRADSUM_MPI_FUNCTION(MPI_Comm_idup)
#define MPI_Comm_rank GRADSUM_MPI_FUNCTION(MPI_Comm_rank)
#define MPI_Comm_set_attr GRADSUM_MPI_FUNCTION(MPI_Comm_set_attr)
#define MPI_Comm_set_errhandler GRADSUM_MPI_FUNCTION(MPI_Comm_set_errhandler)
#define MPI_Comm_size GRADSUM_MPI_FUNCTION(MPI_Comm_size)
#define MPI_Error_string GRADSUM_MPI_FUNCTION(MPI_Error_string)
#define MPI_Finalize GRADSUM_MPI_FUNCTION(MPI_Finalize)
#define MPI_Finalized GRADSUM_MPI_FUNCTION(MPI_Finalized)
#define MPI_Get_count GRADSUM_MPI_FUNCTION(MPI_Get_count)
#define MPI_Get_library_version GRADSUM_MPI_FUNCTION(MPI_Get_library_version)
#define MPI_Iallgather GRADSUM_MPI_FUNCTION(MPI_Iallgather)
#define MPI_Iallreduce GRADSUM_MPI_FUNCTION(MPI_Iallreduce)
#define MPI_Improbe GRADSUM_MPI_FUNCTION(MPI_Improbe)
#define MPI_Imrecv GRADSUM_MPI_FUNCTION(MPI_Imrecv)
#define MPI_Init_thread GRADSUM_MPI_FUNCTION(MPI_Init_thread)
#define MPI_Initialized GRADSUM_MPI_FUNCTION(MPI_Initialized)
#define MPI_Irecv GRADSUM_MPI_FUNCTION(MPI_Irecv)
#define MPI_Isend GRADSUM_MPI_FUNCTION(MPI_Isend)
#define MPI_Query_thread GRADSUM_MPI_FUNCTION(MPI_Query_thread)
#define MPI_Test GRADSUM_MPI_FUNCTION(MPI_Test)
#define OMPI_C_MPI_COMM_NULL_COPY_FN GRADSUM_MPI_FUNCTION(OMPI_C_MPI_COMM_NULL_COPY_FN)

#endif
