// What needs NVIDIA's libraries themselves.

#include "kernels/src/cuda/cublas.h"
#include "tests/gpu/support.h"
#include "worker/src/collectives/device_links.h"
#include "worker/src/cuda/nccl.h"

namespace gradsum::test {
namespace {

using Libraries = Gpu;

TEST(Loading, FindsEveryFunctionOfCublasAndNcclWithNoGpu) {
  EXPECT_STREQ(cuda::Cublas().cublasGetStatusString(CUBLAS_STATUS_SUCCESS), "success");
  EXPECT_STREQ(cuda::Nccl().ncclGetErrorString(ncclSuccess), "no error");
  EXPECT_THAT(error_of([] { cuda::Library("libmissing.so"); }),
              testing::HasSubstr("libmissing.so"));
}

TEST_F(Libraries, WorkRunsOnTheCallersStreamAndMovesBetweenStreams) {
  cudaStream_t stream = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  {
    const Twin a = make({300, 300}, DType::float32);
    const Tensor there = a.gpu.to(Device::cuda(0, stream));
    EXPECT_THAT(error_of([&] { add(there, a.gpu); }), testing::HasSubstr("stream"));
    expect_same(dot(add(there, there), there).to(device), dot(add(a.cpu, a.cpu), a.cpu));
  }
  EXPECT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
  EXPECT_EQ(cudaStreamDestroy(stream), cudaSuccess);
}

TEST_F(Libraries, OneRankOfNcclSendsToItself) {
  const std::chrono::seconds timeout(60);
  ps::LocalTransport transport;
  ps::Node node(transport, ps::ClientOptions{{"server"}, timeout, 1}, ps::ShardOptions{}, "");
  const auto nccl = detail::make_nccl_communicator(
      {.id = detail::new_nccl_id(), .workers = {3}, .timeout = timeout}, node);
  for (const std::int64_t count : {1, 3'000'001}) {
    const Twin sent = twin(make({count}, DType::float32).cpu.contiguous());
    const Tensor received = Tensor::empty({count}, DType::float32, device);
    nccl->exchange(std::array{detail::Transfer{3, sent.gpu}},
                   std::array{detail::Transfer{3, received}});
    expect_same(received, sent.cpu);
  }
}

}  // namespace
}  // namespace gradsum::test
