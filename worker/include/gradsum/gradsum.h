#pragma once

#include <gradsum/core/dtype.h>
#include <gradsum/core/error.h>
#include <gradsum/core/indexed_slices.h>
#include <gradsum/core/shape.h>
#include <gradsum/core/tensor.h>
#include <gradsum/core/thread_pool.h>
#include <gradsum/kernels/add_n.h>
#include <gradsum/kernels/optimizer.h>
#include <gradsum/kernels/options.h>
#include <gradsum/kernels/sparse.h>
#include <gradsum/ps/table_options.h>
#include <gradsum/worker/run.h>
#include <gradsum/worker/table.h>
#include <gradsum/worker/worker.h>
