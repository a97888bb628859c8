#pragma once

/// Marks a function that both the processor and the GPU run.
#ifdef __CUDACC__
#define GRADSUM_HD __host__ __device__ inline
#else
#define GRADSUM_HD inline
#endif
