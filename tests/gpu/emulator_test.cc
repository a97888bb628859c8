// What only the emulator can observe.

#include "tests/gpu/emulator/emulator.h"

#include <numeric>
#include "python/src/gpu_bags.h"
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
    EXPECT_LT(emulator::counters().bytes_to_host - before.bytes_to_host, 10 * (64 + 8 + 4) + 64);
  });
  EXPECT_EQ(status, 0);
}

TEST_F(Emulated, WorkOnAnotherStreamIsNotDoneUnlessSomethingWaitsForIt) {
  int handle = 0;
  const Device other = Device::cuda(0, &handle);
  const Tensor number = Tensor::zeros({1}, DType::int32, other);
  other.synchronize();
  number.copy_from(Tensor::full({1}, 1, DType::int32));
  const Tensor unordered = Tensor::borrow(number.address(), {1}, DType::int32, {.device = device});
  EXPECT_EQ(unordered.to_vector<std::int32_t>()[0], 0);
  EXPECT_EQ(number.to(device).to_vector<std::int32_t>()[0], 1);
}

TEST_F(Emulated, AStepOnGpuTablesWaitsOnceAndNoRowCrossesTheBus) {
  Worker worker = local();
  const std::array tables = {
      worker.table(
          {.name = "array", .dim = 16, .rows = 500, .optimizer = Adam{}, .device = device}),
      worker.table(
          {.name = "hash", .dim = 16, .min_count = 2, .evict_after_steps = 3, .device = device})};
  for (int step = 0; step < 12; ++step) {
    const Tensor ids = make_ids({2000}, 500).gpu;
    const emulator::Counters before = emulator::counters();
    const Lookup lookup = tables[0].prefetch(ids);
    const std::vector<Tensor> rows = worker.pull({{tables[0], lookup}, {tables[1], ids}});
    for (const Table& table : tables) table.push(lookup, rows[0]);
    tables[1].push(ids, rows[1]);
    worker.step();
    const emulator::Counters after = emulator::counters();
    EXPECT_EQ(after.waits - before.waits, 1) << step;
    EXPECT_EQ(after.bytes_to_gpu, before.bytes_to_gpu);
    EXPECT_LT(after.bytes_to_host - before.bytes_to_host, 512);
  }
  const Counters counters = worker.counters();
  for (const PartCounters& part : counters.shards[0].tables) EXPECT_EQ(part.memory_bytes, 0);
  EXPECT_EQ(counters.shards[0].tables[0].pulled_rows, counters.tables[0].pulled_distinct);
}

TEST_F(Emulated, APassOfPyTorchsBagsWaitsOnceToo) {
  Worker worker = local();
  std::vector<python::BagTable> tables;
  for (const std::size_t feature : {0, 1}) {
    const Table table = worker.table({.name = std::to_string(feature), .dim = 4, .device = device});
    tables.push_back({detail::TableState::of(table), {feature}, true});
  }
  const Tensor offsets = Tensor::from(std::vector<std::int64_t>{0, 20, 50, 70}).to(device);
  for (int step = 0; step < 5; ++step) {
    const std::int64_t before = emulator::counters().waits;
    python::GpuBagPass pass(tables, {make_ids({100}, 500).gpu, offsets, {}, 2, 2, {0, 50, 100}});
    python::push_all(pass.backward(pass.forward({})));
    worker.step();
    EXPECT_EQ(emulator::counters().waits, before + 1);
  }
}

TEST_F(Emulated, PullsAndPrefetchesBringRowsFromTheHostAndAPrefetchHoldsUpNoStream) {
  std::vector<std::int64_t> all(5000);
  std::iota(all.begin(), all.end(), 0);
  // Whether slots are taken from the first id on or from the last, these start on the host.
  const Tensor now = Tensor::from(all).slice(0, 2000, 2100).to(device);
  const Tensor next = Tensor::from(all).slice(0, 2500, 2600).to(device);
  using Calls = std::function<void(const Table&)>;
  const auto rows_on_gpu_after = [&](const Calls& calls) {
    Worker worker = local();
    const Table table =
        worker.table({.name = "t", .dim = 4, .device = device, .device_bytes_max = 1000 * 16});
    table.assign(all, std::vector<float>(all.size() * 4, 1));
    calls(table);
    worker.counters();
    device.synchronize();
    emulator::spoil_host_memory();
    return std::ranges::count(table.pull(next).to_vector<float>(), 1.0F) / 4;
  };
  const Calls pull = [&](const Table& table) { table.pull(now); };
  const Calls prefetch = [&](const Table& table) { table.prefetch(next); };
  const auto in_turn = [](const std::vector<Calls>& calls) -> Calls {
    return [=](const Table& table) {
      for (const Calls& each : calls) each(table);
    };
  };
  EXPECT_EQ(rows_on_gpu_after(pull), 0);
  EXPECT_EQ(rows_on_gpu_after([&](const Table& table) { table.pull(next); }), 100);
  // Its work is done only once a later call on the table needs it.
  EXPECT_EQ(rows_on_gpu_after(in_turn({pull, prefetch})), 0);
  EXPECT_EQ(rows_on_gpu_after(in_turn({prefetch, pull})), 0);
  EXPECT_EQ(rows_on_gpu_after(in_turn({pull, prefetch, pull})), 100);
  EXPECT_EQ(rows_on_gpu_after(in_turn({prefetch, pull, pull})), 100);
}

/// Trains while the GPU has `spare` bytes more than it uses at the start of each call.
std::vector<float> train_with(std::optional<std::int64_t> spare, int& refusals) {
  const Device device = Device::cuda();
  Worker worker = local();
  const Table table = worker.table({.name = "t",
                                    .dim = 8,
                                    .optimizer = Adam{},
                                    .init = Normal{},
                                    .min_count = 2,
                                    .device = device});
  const auto call = [&](const std::function<void()>& work) {
    if (spare) emulator::set_memory_bytes(emulator::counters().used_bytes + *spare);
    try {
      work();
      emulator::set_memory_bytes();
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), Error::Kind::refused);
      EXPECT_THAT(error.what(), testing::HasSubstr("cuda:0 is out of memory"));
      ++refusals;
      emulator::set_memory_bytes();
      work();
    }
  };
  std::vector<std::int64_t> all(300);
  for (int step = 0; step < 4; ++step) {
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = step * 50 + static_cast<int>(i) / 2;
    const Tensor ids = Tensor::from(all).to(device);
    Tensor rows;
    call([&] { rows = table.pull(ids); });
    for (int push = 0; push <= step % 2; ++push) call([&] { table.push(ids, rows); });
    call([&] { worker.step(); });
  }
  std::iota(all.begin(), all.end(), 0);
  return table.pull(all).to_vector<float>();
}

TEST_F(Emulated, RunningOutOfMemoryAnywhereIsAClearErrorOrSlowAndLosesNothing) {
  int refusals = 0;
  const std::vector<float> expected = train_with(std::nullopt, refusals);
  for (std::int64_t spare = 0; spare < 40'000; spare += 1500)
    ASSERT_EQ(train_with(spare, refusals), expected) << spare;
  EXPECT_GT(refusals, 100);
}

TEST_F(Emulated, ATableReturnsToTheGpuOnceThatHasRoomAgain) {
  Worker worker = local();
  const Table table = worker.table({.name = "t", .dim = 8, .optimizer = Sgd{1}, .device = device});
  std::vector<std::int64_t> ids(500);
  std::iota(ids.begin(), ids.end(), 0);
  const std::vector<float> ones(ids.size() * 8, 1);
  const auto on_gpu = [&] { return worker.counters().shards[0].tables[0].device_bytes; };
  table.push(ids, ones);
  emulator::set_memory_bytes(0);
  worker.step();
  EXPECT_EQ(on_gpu(), 0);
  emulator::set_memory_bytes();
  const std::int64_t before = emulator::counters().used_bytes;
  for (int step = 1; step < 30; ++step) {
    table.pull(ids);
    table.push(ids, ones);
    worker.step();
  }
  EXPECT_GT(on_gpu(), 500 * (32 + 40));
  EXPECT_GT(emulator::counters().used_bytes - before, 500 * 32);
  emulator::spoil_host_memory();
  EXPECT_THAT(table.pull(ids).to_vector<float>(), testing::Each(-30));
}

TEST_F(Emulated, ByDefaultTablesTakeHalfOfTheFreeMemoryAndGiveAllBack) {
  const std::int64_t before = emulator::counters().used_bytes;
  {
    Worker worker = local();
    emulator::set_memory_bytes(before + (8 << 20));
    std::vector<std::int64_t> ids(500);
    std::int64_t on_gpu = 0;
    for (const char* name : {"a", "b"}) {
      const Table table = worker.table({.name = name, .dim = 256, .device = device});
      for (int piece = 0; piece < 10; ++piece) {
        std::iota(ids.begin(), ids.end(), piece * 500);
        table.assign(ids, std::vector<float>(ids.size() * 256, 1));
      }
      on_gpu += worker.counters().shards[0].tables.back().device_bytes;
    }
    emulator::set_memory_bytes();
    EXPECT_GT(on_gpu, 3 << 20);
    EXPECT_LT(on_gpu, 5 << 20);
  }
  EXPECT_EQ(emulator::counters().used_bytes, before);
}

}  // namespace
}  // namespace gradsum::test
