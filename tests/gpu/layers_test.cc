// The passes of gradsum.torch with ids on a GPU, which Python cannot give to the emulator.

#include "python/src/gpu_bags.h"
#include "tests/gpu/support.h"

namespace gradsum::test {
namespace {

using python::BagBatch;
using python::BagTable;
using python::HeldGradient;

class GpuLayers : public Gpu {
 protected:
  /// The first has features 1 and 0, and the second has feature 2.
  std::vector<BagTable> declare(const std::string& name, const Device& where, bool mean) {
    std::vector<BagTable> all;
    for (const std::int64_t dim : {4, 3}) {
      tables.push_back(worker.table({.name = name + std::to_string(dim),
                                     .dim = dim,
                                     .rows = 9,
                                     .optimizer = Sgd{1},
                                     .min_count = dim == 4 ? 1 : 12,
                                     .device = where}));
      std::vector<float> values(4 * dim);
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i);
      tables.back().assign({0, 1, 2, 3}, values);
      all.push_back({detail::TableState::of(tables.back()),
                     dim == 4 ? std::vector<std::size_t>{1, 0} : std::vector<std::size_t>{2}, mean,
                     dim == 4 ? std::optional(1) : std::nullopt});
    }
    return all;
  }

  /// Three features of five bags, and an id that is in none.
  BagBatch draw_batch(bool weighted) {
    std::vector<std::int64_t> offsets = {0};
    while (offsets.size() <= 15)
      offsets.push_back(offsets.back() + std::array{0, 1, 3, 70}.at(below(4)));
    const std::int64_t count = offsets.back() + 1;
    return {make_ids({count}, 9).cpu,
            Tensor::from(offsets),
            weighted ? make({count}, DType::float32).cpu.clone() : Tensor(),
            3,
            5,
            {0, offsets[5], offsets[10], count}};
  }

  BagBatch uploaded(BagBatch batch) const {
    for (Tensor* each : {&batch.ids, &batch.offsets, &batch.weights}) {
      if (each->defined()) *each = each->to(device);
    }
    return batch;
  }

  Worker worker = local();
  std::vector<Table> tables;
};

TEST_F(GpuLayers, BagsOfSeveralFeaturesAgreeWithTheHostsWhereverTheTablesAre) {
  for (const bool mean : {false, true}) {
    const std::string kind = mean ? "mean " : "sum ";
    const std::vector<BagTable> reference = declare(kind + "reference", {}, mean);
    const std::array others = {declare(kind + "host", {}, mean),
                               declare(kind + "gpu", device, mean)};
    for (int step = 0; step < 6; ++step) {
      const BagBatch batch = draw_batch(!mean && step % 2 == 0);
      const Twin gradient = make({5, 11}, DType::float32);
      python::BagPass on_host(reference, batch);
      const Tensor expected = on_host.forward();
      python::push_all(on_host.backward(gradient.cpu));
      for (const std::vector<BagTable>& each : others) {
        python::GpuBagPass pass(each, uploaded(batch));
        const Tensor room =
            step % 3 == 0 ? Tensor() : Tensor::empty({5, 11}, DType::float32, device);
        expect_same(pass.forward(room), expected, 1e-5);
        python::push_all(pass.backward(gradient.gpu));
      }
      worker.step();
    }
  }
  for (std::size_t i = 0; i < tables.size(); ++i)
    EXPECT_EQ(tables[i].stored_ids(), tables[i / 6 * 6 + i % 2].stored_ids());
}

TEST_F(GpuLayers, OffsetsThatFallAreNamedBeforeAnythingIsPushed) {
  const std::vector<BagTable> on_gpu = declare("gpu", device, false);
  for (const std::int64_t bad : {-5, 1'000'000}) {
    const BagBatch batch = draw_batch(false);
    batch.offsets.data<std::int64_t>()[7] = bad;
    python::GpuBagPass pass(on_gpu, uploaded(batch));
    const std::vector<HeldGradient> gradients = pass.backward(pass.forward({}));
    EXPECT_THAT(error_of([&] { python::push_all(gradients); }),
                testing::HasSubstr("offsets that rise"));
    EXPECT_FALSE(on_gpu[0].table->pushed());
  }
}

TEST_F(GpuLayers, AGradientIsScaledAndMergedOnTheGpuAndItsPaddingStaysOut) {
  const Table table = worker.table({.name = "t", .dim = 1, .optimizer = Sgd{1}, .device = device});
  python::EmbeddingPass pass(detail::TableState::of(table),
                             Tensor::from(std::vector<std::int64_t>{5, 7, 5, 6}).to(device), 7);
  const Tensor room = Tensor::empty({4, 1}, DType::float32, device);
  EXPECT_EQ(pass.forward(room).address(), room.address());
  HeldGradient once = pass.backward(Tensor::full({4, 1}, 1, DType::float32, device));
  const Tensor values = once.values_on_gpu();
  const HeldGradient twice = once.with_values(add(values, values));
  const HeldGradient from_host = once.with_values(Tensor::from(std::vector<float>{100, 1000}));
  python::push_all(std::array{python::merge(std::array{once, twice, from_host})});
  worker.step();
  EXPECT_THAT(table.stored_ids(), testing::ElementsAre(5, 6));
  EXPECT_THAT(table.pull({5, 6}).to_vector<float>(), testing::ElementsAre(-106, -1003));
}

}  // namespace
}  // namespace gradsum::test
