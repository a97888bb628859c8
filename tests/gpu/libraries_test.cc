// What needs NVIDIA's libraries themselves.

#include <thread>

#include "core/src/cuda/calls.h"
#include "tests/gpu/support.h"
#include "worker/src/collectives/device_links.h"
#include "worker/src/cuda/nccl.h"

namespace gradsum::test {
namespace {

using namespace std::chrono_literals;
using detail::Transfer;
using testing::HasSubstr;

/// Two streams that wait neither for each other nor for the default one.
class Streams : public Gpu {
 protected:
  void SetUp() override {
    Gpu::SetUp();
    if (IsSkipped()) return;
    for (Device* each : {&first, &second}) {
      cudaStream_t stream = nullptr;
      ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
      *each = Device::cuda(0, stream);
    }
  }

  void TearDown() override {
    for (const Device& each : {first, second}) {
      if (!each.is_cuda()) continue;
      each.synchronize();
      EXPECT_EQ(cudaStreamDestroy(cuda::stream_of(each)), cudaSuccess);
    }
  }

  Device first;
  Device second;
};

/// Holds a stream back, so that whatever fails to wait for it is sure to come too early.
template <int milliseconds = 30>
void stall(const Device& device) {
  const auto sleep = [](void*) {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
  };
  ASSERT_EQ(cudaLaunchHostFunc(cuda::stream_of(device), sleep, nullptr), cudaSuccess);
}

/// A job of one worker, whose number is 3.
class Nccl : public Streams {
 protected:
  auto connect(std::chrono::milliseconds timeout) {
    return detail::make_nccl_communicator(
        {.id = detail::new_nccl_id(), .workers = {3}, .timeout = timeout}, node);
  }

  ps::LocalTransport transport;
  ps::Node node{transport, ps::ClientOptions{{"server"}, 60s, 1}, ps::ShardOptions{}, ""};
};

TEST_F(Streams, WorkRunsOnTheCallersStreamAndMovesBetweenStreams) {
  const Twin a = make({300, 300}, DType::float32);
  const Tensor there = a.gpu.to(first);
  EXPECT_THAT(error_of([&] { add(there, a.gpu); }), HasSubstr("stream"));
  stall(first);
  expect_same(dot(add(there, there), there).to(device), dot(add(a.cpu, a.cpu), a.cpu));
}

TEST_F(Streams, AMoveSeesEarlierWritesAndNoLaterOnesWhicheverStreamIsBehind) {
  for (const Device& behind : {first, second, first, second}) {
    const Tensor host = make({1000, 300}, DType::float32).cpu;
    Tensor source = host.to(first);
    stall(behind);
    add(source, source, {.out = source});
    const Tensor moved = source.to(second);
    multiply(source, source, {.out = source});
    source = {};
    const Tensor reuse = Tensor::zeros(host.shape(), DType::float32, first);
    expect_same(moved, add(host, host));
  }
}

TEST_F(Streams, AnUploadTakesNoMemoryThatAStreamHasYetToRead) {
  // Together they need more pinned buffers than are kept.
  std::vector<Twin> sums;
  stall<200>(first);
  for (int i = 0; i < 24; ++i) {
    const Tensor host = Tensor::full({1 << 20}, i, DType::int32);
    const Tensor uploaded = host.to(i % 3 == 2 ? second : first);
    sums.push_back({add(host, host), add(uploaded, uploaded)});
  }
  for (const Twin& sum : sums) {
    EXPECT_TRUE(sum.gpu.to_vector<std::int32_t>() == sum.cpu.to_vector<std::int32_t>());
  }
}

TEST_F(Streams, TwoThreadsComputeAtOnce) {
  const auto work = [](const Device& where, const Tensor& ids, const Tensor& values) {
    const Tensor sums = deduplicate({ids.to(where), values.to(where)}).values();
    return dot(sums.transpose(), sums);
  };
  std::vector<std::jthread> threads;
  for (const Device& where : {first, second}) {
    threads.emplace_back(
        [=, ids = make_ids({5000}, 3000).cpu, values = make({5000, 16}, DType::float64).cpu] {
          const Tensor expected = work({}, ids, values);
          for (int i = 0; i < 20; ++i) expect_same(work(where, ids, values), expected);
        });
  }
}

TEST_F(Streams, APushWaitsForAGradientFromAnotherStream) {
  const int status = run({}, [&](Worker& worker) {
    const std::array tables = {worker.table({.name = "cpu", .dim = 8, .optimizer = Sgd{1}}),
                               worker.table({.name = "gpu", .dim = 8, .optimizer = Sgd{1}})};
    for (const Device& behind : {first, second, first, second}) {
      const Tensor ids = make_ids({2000}, 400).cpu;
      const Tensor values = make({2000, 8}, DType::float32).cpu;
      tables[0].push(ids, add(values, values));
      const Lookup lookup = tables[1].lookup(ids.to(second));
      const Tensor gradient = values.to(first);
      stall(behind);
      tables[1].push(lookup, add(gradient, gradient, {.out = gradient}));
      worker.step();
      stall(behind);
      expect_same(tables[1].pull(lookup).to(first), tables[0].pull(ids));
    }
  });
  EXPECT_EQ(status, 0);
}

TEST_F(Nccl, OneRankSendsToItselfInOrderAndAfterTheWorkOnItsStream) {
  const auto nccl = connect(60s);
  for (const Device& where : {device, first}) {
    std::vector<Tensor> expected;
    std::vector<Transfer> sends;
    std::vector<Transfer> receives;
    for (const std::int64_t count : {1, 1'000'001, 5, 5}) {
      const Tensor host = make({count}, DType::float16).cpu;
      expected.push_back(add(host, host));
      sends.push_back({3, host.to(where)});
      receives.push_back({3, Tensor::zeros({count}, DType::float16, where)});
    }
    stall(where);
    for (const Transfer& send : sends) add(send.data, send.data, {.out = send.data});
    nccl->exchange(sends, receives);
    EXPECT_EQ(cudaStreamQuery(cuda::stream_of(where)), cudaSuccess);
    for (std::size_t i = 0; i < expected.size(); ++i) expect_same(receives[i].data, expected[i]);
  }
}

TEST_F(Nccl, SumsFollowTheWorkOnTheirStreamAndEndBeforeTheCommunicatorDoes) {
  auto nccl = connect(60s);
  for (const DType dtype : {DType::float32, DType::int64, DType::complex128}) {
    const Tensor host = make({100'001}, dtype).cpu;
    const std::array buckets = {host.to(first)};
    stall(first);
    add(buckets[0], buckets[0], {.out = buckets[0]});
    ASSERT_TRUE(nccl->start_sums(buckets));
    dtype == DType::complex128 ? nccl.reset() : nccl->finish_sums();
    EXPECT_EQ(cudaStreamQuery(cuda::stream_of(first)), cudaSuccess);
    expect_same(buckets[0], add(host, host));
  }
  EXPECT_FALSE(node.failure());
}

TEST_F(Nccl, AWaitPastTheTimeoutAbortsTheCommunicatorAndFailsTheJob) {
  // A process's first communicator takes seconds to make.
  connect(60s);
  const auto nccl = connect(3s);
  const std::array sends = {Transfer{3, Tensor::zeros({8}, DType::float32, first)}};
  const std::array receives = {Transfer{3, Tensor::zeros({8}, DType::float32, first)}};
  nccl->exchange(sends, receives);
  stall<4000>(first);
  EXPECT_THAT(error_of([&] { nccl->exchange(sends, receives); }),
              HasSubstr("waited 3000 ms for NCCL and worker 3"));
  EXPECT_THAT(node.failure().value_or(""), HasSubstr("waited 3000 ms"));
}

}  // namespace
}  // namespace gradsum::test
