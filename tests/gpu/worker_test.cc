#include <cmath>

#include "tests/gpu/support.h"

namespace gradsum::test {
namespace {

using testing::HasSubstr;
using GpuWorker = Gpu;

TEST_F(GpuWorker, TablesTakeAndGiveDeviceTensors) {
  const int status = run({}, [&](Worker& worker) {
    EXPECT_EQ(worker.cuda(), device);
    const std::array tables = {worker.table({.name = "cpu", .dim = 8, .optimizer = Adagrad{1}}),
                               worker.table({.name = "gpu", .dim = 8, .optimizer = Adagrad{1}})};
    for (const std::int64_t count : {50, 0, 1, 3000}) {
      const Twin ids = make_ids({count, 2}, 400);
      const Twin gradients = make({count, 2, 8}, count == 1 ? DType::float16 : DType::float32);
      expect_agreement([&](bool gpu) {
        const Table& table = tables.at(gpu);
        const Lookup lookup = table.lookup(ids.on(gpu));
        table.push(lookup, gradients.on(gpu));
        table.push(IndexedSlices(ids.on(gpu), gradients.on(gpu)));
        worker.step();
        return table.pull_async(lookup).get();
      });
    }
  });
  EXPECT_EQ(status, 0);
}

TEST_F(GpuWorker, ABadPushIsNamedAndChangesNothing) {
  const int status = run({}, [&](Worker& worker) {
    const Table table = worker.table({.name = "t", .dim = 1, .rows = 5, .optimizer = Sgd{1}});
    const Tensor ids = Tensor::from(std::vector<std::int64_t>{4, 3}).to(device);
    const Tensor nan = Tensor::from(std::vector<float>{NAN, 1}, {2, 1});
    EXPECT_THAT(error_of([&] { table.push(ids, nan.to(device)); }), HasSubstr("NaN for id 4"));
    EXPECT_THAT(error_of([&] { table.push(ids, nan); }), HasSubstr("cuda:0"));
    EXPECT_THAT(error_of([&] { table.pull(add(ids, ids)); }), HasSubstr("id 8"));
    table.push(Tensor::full({5, 1}, 2, DType::float32, device));
    worker.step();
    expect_same(table.pull(ids), Tensor::full({2, 1}, -2));
  });
  EXPECT_EQ(status, 0);
}

TEST_F(GpuWorker, ParametersLandOnTheirDeviceAndAReplicaThereHasTheServersBits) {
  const int status = run({}, [&](Worker& worker) {
    for (const bool replicated : {false, true}) {
      const auto declare = [&](const char* name, const Device& where) {
        return worker.parameter({.name = name + std::to_string(replicated),
                                 .shape = {5, 7},
                                 .optimizer = Adam{0.1},
                                 .init = Constant{1},
                                 .replicated = replicated && where.is_cuda(),
                                 .device = where});
      };
      const std::array parameters = {declare("cpu", {}), declare("gpu", device)};
      const Tensor infinite = Tensor::full({5, 7}, INFINITY, DType::float32, device);
      EXPECT_THAT(error_of([&] { parameters[1].push(infinite); }), HasSubstr("infinity"));
      for (int step = 0; step < 4; ++step) {
        const Twin gradient = make({5, 7}, DType::float32);
        for (int push = 0; push < step; ++push) parameters[0].push(gradient.cpu);
        for (int push = 0; push < step; ++push) parameters[1].push(gradient.gpu);
        worker.step();
        expect_same(parameters[1].pull(), parameters[0].pull());
      }
    }
  });
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace gradsum::test
