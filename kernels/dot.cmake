target_sources(gradsum_kernels PRIVATE
  src/contraction.cc
  src/cpu/blocked_product.cc
  src/cpu/pack.cc
  src/cpu/product.cc
  src/cpu/product_loops.cc
  src/dot.cc
  src/pooled.cc)
if(GRADSUM_WITH_DNNL)
  target_sources(gradsum_kernels PRIVATE src/cpu/onednn.cc)
  target_link_libraries(gradsum_kernels PRIVATE gradsum::onednn)
else()
  target_sources(gradsum_kernels PRIVATE src/cpu/onednn_absent.cc)
endif()
