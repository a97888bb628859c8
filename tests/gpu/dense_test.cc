#include "core/src/dtypes.h"
#include "tests/gpu/support.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

struct Dense : Gpu {
  /// A shape that broadcasts to `shape`.
  Shape part_of(const Shape& shape) {
    Shape part;
    for (auto axis = static_cast<int>(below(3) == 0 ? below(shape.rank() + 1) : 0);
         axis < shape.rank(); ++axis) {
      part.push_back(below(4) == 0 ? 1 : shape[axis]);
    }
    return part;
  }
};

TEST_F(Dense, CopiesConvertAsOnTheProcessor) {
  const Tensor awkward =
      Tensor::from(std::vector{0.1, -2.5, 65519.9, 1e-7, 3e9, -1e30, 1.00390626});
  for (const DType from : all_dtypes) {
    for (const DType to : all_dtypes) {
      if (is_complex(from) && !is_complex(to)) continue;
      const Twin numbers = twin(awkward.astype(from));
      expect_same(numbers.gpu.astype(to), numbers.cpu.astype(to));
      const Shape shape = random_shape(4);
      const Twin source = make(part_of(shape), from);
      const Twin target = make(shape, to);
      expect_agreement([&](bool gpu) {
        target.on(gpu).copy_from(source.on(gpu));
        return target.on(gpu);
      });
    }
  }
}

TEST_F(Dense, TransfersOfManyPiecesArriveWholeAndTheSourceIsFreeAtOnce) {
  const Tensor host = make({20'000'003}, DType::int32).cpu.clone();
  const Tensor expected = host.clone();
  const Tensor there = host.to(device);
  host.copy_from(Tensor::zeros({}));
  EXPECT_TRUE(there.to_vector<std::int32_t>() == expected.to_vector<std::int32_t>());
  expect_same(Tensor::full({2, 3}, 1.5, DType::bfloat16, device),
              Tensor::full({2, 3}, 1.5, DType::bfloat16));
  expect_same(Tensor::zeros({5}, DType::complex64, device), Tensor::zeros({5}, DType::complex64));
}

TEST_F(Dense, ArithmeticAndItsGradientsAgreeWithTheProcessor) {
  using Forward = Tensor (*)(const Tensor&, const Tensor&, const KernelOptions&);
  const std::array<Forward, 4> forwards = {add, subtract, multiply, divide};
  const std::array backwards = {add_backward, subtract_backward, multiply_backward,
                                divide_backward};
  for (int trial = 0; trial < 640; ++trial) {
    SCOPED_TRACE(trial);
    const DType dtype = all_dtypes.at(trial % 8);
    const int rule = trial / 8 % 4;
    const Shape whole = random_shape(trial % 5 == 0 ? 8 : 3);
    const Twin a = make(part_of(whole), dtype);
    const Twin b = make(part_of(whole), dtype);
    const Shape shape = broadcast_shape(a.cpu.shape(), b.cpu.shape());
    const Twin out = make(shape, dtype);
    const bool accumulate = below(2) == 0;
    expect_agreement([&](bool gpu) {
      return forwards.at(rule)(a.on(gpu), b.on(gpu), {out.on(gpu), accumulate});
    });

    if (rule == 3 && is_integer(dtype)) continue;
    const Twin gradient = make(shape, dtype);
    const Twin of_b = make(b.cpu.shape(), dtype);
    const auto run = [&](bool gpu) {
      return backwards.at(rule)(gradient.on(gpu), a.on(gpu), b.on(gpu),
                                {.b = {.out = of_b.on(gpu), .accumulate = accumulate}});
    };
    const OperandGradients cpu = run(false);
    const OperandGradients gpu = run(true);
    // Quotients are not integers, so the order of their sum shows.
    const double tolerance = rule < 3 ? 0 : is_half(dtype) ? 1e-2 : 1e-4;
    expect_same(gpu.a, cpu.a, tolerance);
    expect_same(gpu.b, cpu.b, tolerance);
  }
}

TEST_F(Dense, LongSumsTakeSeveralLevelsAndAnOutputMayBeAnInput) {
  for (const Shape& kept : {Shape{}, Shape{3}, Shape{40'001, 1}}) {
    const Twin whole = make({40'001, 3}, DType::float32);
    const Twin part = make(kept, DType::float32);
    expect_agreement([&](bool gpu) {
      return multiply_backward(whole.on(gpu), whole.on(gpu), part.on(gpu),
                               {.a = {.out = whole.on(gpu)}})
          .b;
    });
    expect_same(whole.gpu, whole.cpu);
  }
}

TEST_F(Dense, AHalfAddLeavesItsNeighboursAlone) {
  const Twin buffer = twin(Tensor::full({40}, 7, DType::float16));
  expect_agreement([&](bool gpu) {
    for (const Tensor& part : {buffer.on(gpu).slice(0, 1, 18), buffer.on(gpu).slice(0, 24, 35)})
      add(part, part, {part});
    return buffer.on(gpu);
  });
}

TEST_F(Dense, DotAndItsGradientsAgreeWithTheProcessor) {
  const std::vector<std::pair<Shape, Shape>> cases = {
      {{3, 0}, {0, 4}},    {{3}, {3}},          {{3, 4}, {4, 5}}, {{}, {3, 4, 5}},
      {{3, 4, 5}, {5}},    {{3, 4, 5}, {5, 2}}, {{5}, {5, 2}},    {{3, 5, 4}, {5, 4, 3}},
      {{3, 4}, {5, 4, 3}}, {{4}, {5, 4, 3}},    {{6, 1}, {1, 7}}, {{1, 8}, {8, 1}},
      {{16, 24}, {24, 8}}};
  for (int trial = 0; trial < 32; ++trial) {
    for (const auto& [left, right] : cases) {
      SCOPED_TRACE(to_string(left) + to_string(right));
      const DType dtype = all_dtypes.at(trial % 8);
      const Twin a = make(left, dtype);
      const Twin b = make(right, dtype);
      const Twin gradient = make(dot_shape(left, right), dtype);
      const Twin out = make(dot_shape(left, right), dtype);
      const Twin of_b = make(right, dtype);
      const bool accumulate = below(2) == 0;
      expect_agreement([&](bool gpu) {
        return dot(a.on(gpu), b.on(gpu), {out.on(gpu), accumulate});
      });
      expect_agreement([&](bool gpu) {
        return dot_backward(gradient.on(gpu), a.on(gpu), b.on(gpu),
                            {.b = {true, of_b.on(gpu), accumulate}})
            .a;
      });
      expect_same(of_b.gpu, of_b.cpu);
    }
  }
}

TEST_F(Dense, TheTapeAgreesWithTheProcessor) {
  const Twin table = make({9, 4}, DType::float32);
  const Twin weights = make({8, 1}, DType::float32);
  const Twin ids = make_ids({20}, 9);
  const auto run = [&](bool gpu) {
    const Tape tape;
    const Value rows = tape.leaf(table.on(gpu));
    const Value w = tape.leaf(weights.on(gpu));
    const Value x = gather(rows, ids.on(gpu));
    const Value scores = dot(concatenate({relu(x), sigmoid(x)}, 1), w) / 4;
    tape.backward(sum(logistic_loss(scores, sigmoid(scores * scores))));
    return std::pair(std::get<Tensor>(tape.gradient(w)),
                     to_dense(std::get<IndexedSlices>(tape.gradient(rows))));
  };
  expect_same(run(true).first, run(false).first, 1e-5);
  expect_same(run(true).second, run(false).second, 1e-5);
}

TEST_F(Dense, MistakesAreNamed) {
  const Twin ones = twin(Tensor::full({2}, 1, DType::int32));
  const auto names_both = AllOf(HasSubstr("cuda:0"), HasSubstr("cpu"));
  EXPECT_THAT(error_of([&] { add(ones.gpu, ones.cpu); }), names_both);
  EXPECT_THAT(error_of([&] { add(ones.cpu, ones.cpu, {ones.gpu}); }), names_both);
  EXPECT_THAT(error_of([&] { dot(ones.cpu, ones.gpu); }), names_both);
  EXPECT_THAT(error_of([&] { add_backward(ones.cpu, ones.gpu, ones.gpu); }), names_both);
  EXPECT_THAT(error_of([&] { add_n({ones.gpu, ones.cpu}); }), names_both);
  EXPECT_THAT(error_of([&] { gather(ones.cpu, ones.gpu); }), names_both);
  EXPECT_THAT(error_of([&] { IndexedSlices(ones.cpu, ones.gpu); }), names_both);
  EXPECT_THAT(error_of([&] { oneside_add({ones.gpu, ones.gpu}, ones.cpu); }), names_both);
  EXPECT_THAT(error_of([&] { pooled_lookup(ones.gpu, {ones.cpu, ones.cpu}); }), names_both);
  EXPECT_THAT(error_of([&] { divide(ones.gpu, subtract(ones.gpu, ones.gpu), {ones.gpu}); }),
              HasSubstr("division by 0"));
  expect_same(ones.gpu, ones.cpu);
  EXPECT_THAT(error_of([] { Device::cuda(1000); }), HasSubstr("got 1000"));
}

}  // namespace
}  // namespace gradsum::test
