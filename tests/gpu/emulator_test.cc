// What only the emulator can observe.

#include "tests/gpu/emulator/emulator.h"

#include "tests/gpu/support.h"

namespace gradsum::test {
namespace {

using Emulated = Gpu;

TEST_F(Emulated, TheHostCannotTouchDeviceMemory) {
  const Tensor tensor = Tensor::zeros({1}, DType::int32, device);
  device.synchronize();
  EXPECT_DEATH(std::exit(*static_cast<volatile int*>(tensor.data<int>())), "");
}

TEST_F(Emulated, DenseKernelsAndUploadsNeverWaitForTheGpu) {
  device.synchronize();
  const std::int64_t before = emulator::counters().waits;
  const Tensor a = make({8, 8}, DType::float32).gpu;
  const Tensor one = Tensor::full({1}, 2, DType::float32, device);
  const Tensor product = dot(multiply(a, one), divide(a, a));
  const OperandGradients gradients = multiply_backward(product, a, one);
  const Gradient sum = add_n({gradients.a, a, dot_backward(a, a, a).b.astype(DType::float32)});
  multiply(IndexedSlices(make_ids({8}, 5).gpu, a, 5), one);
  EXPECT_EQ(emulator::counters().waits, before);
  std::get<Tensor>(sum).to(Device());
  EXPECT_EQ(emulator::counters().waits, before + 1);
}

TEST_F(Emulated, StreamsDoNotMixInKernelsButABatchMayBeFetchedOnAnother) {
  int handle = 0;
  const Device other = Device::cuda(0, &handle);
  const Tensor ones = Tensor::full({2, 1}, 1, DType::float32, device);
  EXPECT_THAT(error_of([&] { add(ones, ones.to(other)); }), testing::HasSubstr("stream"));
  const int status = run({}, [&](Worker& worker) {
    const Table table = worker.table({.name = "t", .dim = 1, .optimizer = Sgd{1}});
    const Lookup lookup = table.lookup(Tensor::zeros({2}, DType::int64, other));
    table.push(lookup, ones);
    worker.step();
    EXPECT_EQ(table.pull(lookup).device(), other);
    expect_same(table.pull(lookup), Tensor::full({2, 1}, -2));
  });
  EXPECT_EQ(status, 0);
}

TEST_F(Emulated, OnlyDistinctRowsCrossTheBus) {
  const int status = run({}, [&](Worker& worker) {
    const Table table = worker.table({.name = "t", .dim = 16});
    const Tensor ids = make_ids({20'000}, 10).gpu;
    const emulator::Counters before = emulator::counters();
    const Lookup lookup = table.lookup(ids);
    table.push(lookup, table.pull(lookup));
    EXPECT_EQ(emulator::counters().bytes_to_gpu - before.bytes_to_gpu, 10 * 64);
    EXPECT_LT(emulator::counters().bytes_to_host - before.bytes_to_host, 10 * (64 + 8) + 64);
  });
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace gradsum::test
