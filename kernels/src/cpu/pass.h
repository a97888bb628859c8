#pragma once

#include <gradsum/core/thread_pool.h>

#include "kernels/src/broadcast.h"

namespace gradsum::cpu {

/// The order of additions follows from the pass alone, so `pool` changes no bit.
void run_pass(const Pass& pass, ThreadPool* pool);

}  // namespace gradsum::cpu
