gradsum_library(kernels
  src/add_n.cc
  src/backend.cc
  src/broadcast.cc
  src/checks.cc
  src/contraction.cc
  src/cpu/blocked_product.cc
  src/cpu/copy.cc
  src/cpu/dense_sum.cc
  src/cpu/float_rows.cc
  src/cpu/halves.cc
  src/cpu/pack.cc
  src/cpu/pass.cc
  src/cpu/product.cc
  src/cpu/product_loops.cc
  src/cpu/scatter_sum.cc
  src/cpu/segment_sum.cc
  src/cpu/sum_loops.cc
  src/cpu/tensors.cc
  src/cpu/tile_loops.cc
  src/cpu/tiling.cc
  src/cpu/update.cc
  src/dot.cc
  src/elementwise.cc
  src/grouping.cc
  src/numbering.cc
  src/pooled.cc
  src/results.cc
  src/sparse.cc
  src/sparse_arithmetic.cc
  src/step_rule.cc
  src/update_rule.cc)
target_link_libraries(gradsum_kernels PUBLIC gradsum::core PRIVATE hwy::hwy)
if(GRADSUM_WITH_DNNL)
  target_sources(gradsum_kernels PRIVATE src/cpu/onednn.cc)
  target_link_libraries(gradsum_kernels PRIVATE gradsum::onednn)
else()
  target_sources(gradsum_kernels PRIVATE src/cpu/onednn_absent.cc)
endif()
gradsum_gpu_sources(gradsum_kernels
  KERNELS src/gpu/backend.cc src/gpu/bags.cu src/gpu/batch.cu src/gpu/dense_sum.cu
          src/gpu/gather.cu src/gpu/grouping.cu src/gpu/pass.cu src/gpu/product.cu
          src/gpu/segment_sum.cu src/gpu/update.cu
  CUDA src/cuda/cub.cu src/cuda/cublas.cc
  ABSENT src/cuda/absent.cc)

# Highway has a source include itself once for each instruction set.
set_target_properties(gradsum_kernels PROPERTIES UNITY_BUILD OFF)
# Every target compiles the loops once more. SSSE3 adds little to the baseline, and the loops keep
# vectors in structs, which SVE's have no size for.
target_compile_definitions(gradsum_kernels PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
if(GRADSUM_SANITIZE)
  # Instrumented loops are slow to compile, and these targets run the same source as the others.
  set_property(TARGET gradsum_kernels PROPERTY COMPILE_DEFINITIONS
    "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
endif()
