#pragma once

/// GRADSUM_HD marks a function that both the processor and the GPU run, and GRADSUM_KERNEL a lambda
/// or a call operator that is launched.
#ifdef __CUDACC__
#define GRADSUM_HD __host__ __device__ inline
#define GRADSUM_KERNEL __device__
#else
#define GRADSUM_HD inline
#define GRADSUM_KERNEL
#endif
