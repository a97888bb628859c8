#include "tests/gpu/support.h"
#include "tests/worker/ranks.h"
#include "worker/src/collectives/device_links.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using GpuCollectives = Gpu;

TEST_F(GpuCollectives, AgreeWithThoseOnTheProcessorWhileWorkersLeave) {
  on_workers(3, {0}, [&](Worker& worker) {
    device = worker.cuda();
    random.seed(worker.rank());
    for (int round = 0; round <= worker.rank(); ++round) {
      for (const DType dtype : {DType::float32, DType::bfloat16, DType::complex128}) {
        const Twin small = make({3, 5}, dtype);
        const Twin large = make({70'001}, dtype);
        const std::vector<Tensor> means =
            worker.allreduce({small.gpu, small.cpu, large.gpu, small.gpu}, Reduce::mean);
        expect_same(means[0], means[1]);
        expect_same(means[2], worker.allreduce(large.cpu, Reduce::mean));
        expect_same(means[3], means[1]);
        expect_agreement([&](bool gpu) {
          worker.broadcast(large.on(gpu), worker.size() - 1);
          return large.on(gpu);
        });
        // The second height makes it go dense.
        for (const std::int64_t rows : {100'000, 3}) {
          const std::int64_t count = worker.rank() == 1 && rows > 3 ? 0 : 500;
          const Twin ids = make_ids({count}, rows);
          const Twin values = make({count, 1}, dtype);
          expect_agreement([&](bool gpu) {
            return worker.allreduce({ids.on(gpu), values.on(gpu), rows}, Reduce::mean);
          });
        }
      }
      // (1e8 + 1) - 1e8 is 0 in float32, and any other order gives 1.
      const Twin term = twin(Tensor::full({9000}, std::array{1e8, 1.0, -1e8}.at(worker.rank())));
      expect_same(worker.allreduce(term.gpu, Reduce::sum, SumOrder::rank),
                  worker.allreduce(term.cpu));
      const Twin huge = twin(Tensor::full({}, 0x1.8p127));
      expect_same(worker.allreduce(huge.gpu, Reduce::mean), huge.cpu);
    }
  });
}

TEST_F(GpuCollectives, WorkersThatDisagreeOnTheDeviceAreToldAndThoseThatShareOneAreNoticed) {
  const Outcome outcome = launch(2, [&] {
    return run({}, [&](Worker& worker) {
      const Twin ones = twin(Tensor::full({4}, 1));
      EXPECT_THAT(error_of([&] { (void)worker.allreduce(ones.on(worker.rank() == 1)); }),
                  AllOf(HasSubstr("(4,))"), HasSubstr("(4,) on a GPU")));
      const Parameter replica = worker.parameter(
          {.name = "p", .shape = {4}, .optimizer = Sgd{1}, .replicated = true, .device = device});
      replica.push(ones.gpu);
      worker.step();
      expect_same(replica.pull(), Tensor::full({4}, -2));
    });
  });
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("through the host and not NCCL: workers 0 and 1 share a GPU"));
}

TEST(GpuLinks, NcclNeedsAGpuForEachWorkerAndOneVersionOnAll) {
  const auto obstacle = [](const std::array<detail::GpuFacts, 2>& facts) {
    return detail::nccl_obstacle(std::array{1, 4}, facts).value_or("none");
  };
  EXPECT_EQ(obstacle({{{7, 22809}, {8, 22809}}}), "none");
  EXPECT_EQ(obstacle({{{7, 22809}, {7, 22809}}}), "workers 1 and 4 share a GPU");
  EXPECT_EQ(obstacle({{{7, 22809}, {8, 0}}}), "worker 4 has no NCCL");
  EXPECT_EQ(obstacle({{{7, 22809}, {8, 22105}}}),
            "worker 1 has NCCL 2.28.9, and worker 4 has 2.21.5");
}

}  // namespace
}  // namespace gradsum::test
