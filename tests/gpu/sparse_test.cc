#include "core/src/dtypes.h"
#include "core/src/layout.h"
#include "kernels/src/backend.h"
#include "kernels/src/update_rule.h"
#include "tests/gpu/support.h"

namespace gradsum::test {
namespace {

using testing::HasSubstr;
using Ids = std::vector<std::int64_t>;

struct TwinSlices {
  IndexedSlices on(bool gpu) const { return {ids.on(gpu), values.on(gpu), rows}; }

  Twin ids;
  Twin values;
  std::optional<std::int64_t> rows;
};

struct Sparse : Gpu {
  TwinSlices make_slices(std::int64_t rows, const Shape& row, DType dtype) {
    const Shape shape = below(4) == 0 ? random_shape(2) : Shape{below(300)};
    return {make_ids(shape, rows), make(join(shape, row), dtype), rows};
  }
};

TEST_F(Sparse, RowKernelsAgreeWithTheProcessor) {
  for (int trial = 0; trial < 160; ++trial) {
    SCOPED_TRACE(trial);
    const DType dtype = all_dtypes.at(trial % 8);
    const Shape row = random_shape(trial % 3 == 0 ? 2 : 1);
    const std::int64_t rows = 1 + below(trial % 5 == 0 ? 3 : 100);
    const TwinSlices slices = make_slices(rows, row, dtype);
    const Twin table = make(join({rows}, row), dtype);
    expect_agreement([&](bool gpu) { return deduplicate(slices.on(gpu)); });
    expect_agreement([&](bool gpu) { return deduplicate_with_inverse(slices.on(gpu)).inverse; });
    expect_agreement([&](bool gpu) { return gather(table.on(gpu), slices.ids.on(gpu)); });
    expect_agreement([&](bool gpu) { return to_dense(slices.on(gpu)); });
    expect_agreement([&](bool gpu) {
      oneside_add(slices.on(gpu), table.on(gpu));
      return table.on(gpu);
    });
  }
}

TEST_F(Sparse, IdsOfAnyPatternAreSortedWhole) {
  for (const auto& [first, stride] :
       std::vector<std::pair<std::int64_t, std::int64_t>>{{5, 0},
                                                          {-70, 1},
                                                          {3, 1LL << 32},
                                                          {(1LL << 53) + 1, 99'999'989},
                                                          {INT64_MIN, 1LL << 50}}) {
    Ids ids(5000);
    for (std::int64_t& id : ids) id = first + below(200) * stride;
    if (first == INT64_MIN) ids.back() = INT64_MAX;
    const TwinSlices slices = {twin(Tensor::from(ids)), make({5000, 4}, DType::float32), {}};
    expect_agreement([&](bool gpu) { return deduplicate(slices.on(gpu)); });
  }
}

TEST_F(Sparse, AVeryHotIdIsSummedInPiecesAndTheSameEveryTime) {
  Ids ids(1'100'000, 7);
  for (std::size_t i = 0; i < ids.size(); i += 29) ids[i] = below(3) * 6;
  const Twin hot = twin(Tensor::from(ids));
  const Twin tenths = twin(Tensor::full({std::ssize(ids)}, 0.1));
  const Tensor sums = deduplicate({hot.gpu, tenths.gpu}).values();
  expect_same(sums, deduplicate({hot.cpu, tenths.cpu}).values(), 2e-6);
  expect_same(deduplicate({hot.gpu, tenths.gpu}).values(), sums.to(Device()));
}

TEST_F(Sparse, AddNTakesAnyMixAndAnyNumberOfInputs) {
  for (int trial = 0; trial < 96; ++trial) {
    SCOPED_TRACE(trial);
    const DType dtype = all_dtypes.at(trial % 8);
    const Shape row = random_shape(1);
    const Shape shape = join({21}, row);
    const int mix = trial / 8 % 3;
    std::array<std::vector<Gradient>, 2> inputs;
    for (std::int64_t i = trial % 7 == 0 ? 70 : 1 + below(5); i > 0; --i) {
      const bool dense = mix == 0 || (mix == 1 && below(2) == 0);
      const Twin tensor = make(shape, dtype);
      const TwinSlices slices = make_slices(21, row, dtype);
      for (const bool gpu : {false, true}) {
        inputs.at(gpu).push_back(dense ? Gradient(tensor.on(gpu)) : slices.on(gpu));
      }
    }
    if (mix == 2)
      expect_agreement([&](bool gpu) { return std::get<IndexedSlices>(add_n(inputs.at(gpu))); });
    const Twin out = make(shape, dtype);
    const bool accumulate = below(2) == 0;
    expect_agreement([&](bool gpu) {
      return std::get<Tensor>(add_n(inputs.at(gpu), {out.on(gpu), accumulate}));
    });
  }
}

TEST_F(Sparse, PooledLookupAndItsGradientAgreeWithTheProcessor) {
  for (int trial = 0; trial < 96; ++trial) {
    SCOPED_TRACE(trial);
    const DType dtype = all_dtypes.at(trial % 8);
    const Shape row = random_shape(1);
    // Powers of two, so that a mean is exact too.
    Ids offsets = {0};
    for (int bag = 0; bag < 6; ++bag)
      offsets.push_back(offsets.back() + std::array{0, 1, 2, 64}.at(below(4)));
    const std::int64_t count = offsets.back();
    const Twin starts = twin(Tensor::from(offsets));
    const Twin ids = make_ids({count}, 9);
    const Twin weights = below(2) == 0 ? make({count}, dtype) : Twin();
    const Pooling pooling = is_integer(dtype) || below(2) == 0 ? Pooling::sum : Pooling::mean;
    const auto bags = [&](bool gpu) {
      return Bags{ids.on(gpu), starts.on(gpu && trial % 3 == 0), weights.on(gpu), pooling};
    };
    const Twin table = make(join({9}, row), dtype);
    const Twin gradient = make(join({7}, row), dtype);
    expect_agreement([&](bool gpu) { return pooled_lookup(table.on(gpu), bags(gpu)); });
    expect_agreement(
        [&](bool gpu) { return pooled_lookup_backward(gradient.on(gpu), bags(gpu), 9); });
  }
}

TEST_F(Sparse, ScalingAndClippingAgreeWithTheProcessor) {
  const TwinSlices slices = make_slices(50, {8}, DType::float32);
  const Twin factor = make({1}, DType::float32);
  expect_agreement([&](bool gpu) { return multiply(slices.on(gpu), factor.on(gpu)); });
  expect_agreement([&](bool gpu) { return clip_by_norm(slices.on(gpu), 0.5); });
}

TEST_F(Sparse, EveryOptimizerHasTheBitsOfTheProcessor) {
  for (const Optimizer& optimizer : std::vector<Optimizer>{
           Sgd{0.1}, Sgd{0.1, 0.9, 0.01, true}, Adagrad{0.1, 0.01, 0.01}, RowwiseAdagrad{0.1},
           Adam{0.1}, Adam{.lr = 0.1, .weight_decay = 0.5, .decoupled_weight_decay = true},
           Ftrl{0.1, 1, 0.5, 0.1}}) {
    constexpr std::int64_t width = 17;
    const auto stored = static_cast<std::int64_t>(width + state_width(optimizer, width));
    const Twin table = twin(Tensor::full({6, stored}, 0.25));
    const Twin ids = twin(Tensor::from(Ids{4, 0, 2}));
    for (int step = 1; step <= 5; ++step) {
      const Twin gradients = twin(make({3, width}, DType::float32).cpu.contiguous());
      for (const bool gpu : {false, true}) {
        backend(table.on(gpu).device())
            .update_rows(optimizer, step, table.on(gpu), ids.on(gpu), gradients.on(gpu), nullptr);
      }
    }
    expect_same(table.gpu, table.cpu);
  }
}

TEST_F(Sparse, AnUpdateThatWouldOverflowIsReportedAndLeftOutAsOnTheProcessor) {
  for (const Optimizer& optimizer : std::vector<Optimizer>{Sgd{1e30}, Sgd{1e30, 0.9}, Adagrad{},
                                                           RowwiseAdagrad{}, Adam{}, Ftrl{}}) {
    const auto stored = static_cast<std::int64_t>(2 + state_width(optimizer, 2));
    const Twin table = twin(Tensor::full({2, stored}, 0.25));
    const Twin ids = twin(Tensor::from(Ids{1, 0}));
    for (const float gradient : {1e-30F, 3e20F}) {
      const Twin gradients =
          twin(Tensor::from(std::vector{1e-30F, gradient, 0.0F, 0.0F}).reshape({2, 2}));
      for (const bool gpu : {false, true}) {
        const bool finite =
            backend(table.on(gpu).device())
                .update_rows(optimizer, 1, table.on(gpu), ids.on(gpu), gradients.on(gpu), nullptr);
        EXPECT_EQ(finite, gradient < 1);
      }
    }
    expect_same(table.gpu, table.cpu);
  }
}

TEST_F(Sparse, ABadIdIsNamedAndChangesNothing) {
  const Twin table = make({10, 2}, DType::float32);
  for (const std::int64_t bad : {10, -1}) {
    const Tensor ids = Tensor::from(Ids{3, bad}).to(device);
    const auto names_it = HasSubstr("id " + std::to_string(bad));
    EXPECT_THAT(error_of([&] { gather(table.gpu, ids); }), names_it);
    EXPECT_THAT(error_of([&] {
                  oneside_add({ids, table.gpu.slice(0, 0, 2)}, table.gpu);
                }),
                names_it);
  }
  expect_same(table.gpu, table.cpu);
}

}  // namespace
}  // namespace gradsum::test
