#include <gradsum/kernels/add_n.h>

#include <limits>

#include "tests/kernels/support.h"

namespace gradsum::test {
namespace {

Tensor dense_sum(const std::vector<Gradient>& inputs, const KernelOptions& options = {}) {
  return std::get<Tensor>(add_n(inputs, options));
}

IndexedSlices pairs(const Ids& ids, const Floats& values, std::optional<std::int64_t> rows = {}) {
  return {Tensor::from(ids), Tensor::from(values, Shape{std::ssize(ids), 2}), rows};
}

void check_random_mix(Random& random, const Shape& shape, DType dtype, ThreadPool* pool) {
  const auto random_dense = [&] {
    return random_view(random, whole_numbers(random, shape, dtype));
  };
  ExactSum expected(shape);
  std::vector<Gradient> inputs;
  KernelOptions options = {
      .out = random_dense(), .accumulate = below(random, 2) == 0, .pool = pool};
  if (options.accumulate) expected.add(options.out);
  for (std::int64_t left = below(random, 6); left > 0; --left) {
    const std::int64_t kind = below(random, 6);
    if (kind == 0) {
      inputs.emplace_back();
    } else if (kind < 3) {
      const Ids ids = skewed_ids(random, below(random, 2 * shape[0]), shape[0]);
      const Tensor values = whole_numbers(random, {std::ssize(ids), shape[1]}, dtype);
      const IndexedSlices slices(Tensor::from(ids), random_view(random, values));
      expected.add(slices);
      inputs.emplace_back(slices);
    } else {
      const Tensor dense = kind == 3 ? options.out : random_dense();
      expected.add(dense);
      inputs.emplace_back(dense);
    }
  }
  EXPECT_EQ(dense_sum(inputs, options).address(), options.out.address());
  EXPECT_TRUE(same_bits(options.out, expected.rounded(dtype)));
}

TEST(AddN, AgreesWithAPlainLoopOnAnyMixOfInputs) {
  Random random(8);
  ThreadPool pool(3);
  on_every_instruction_set([&] {
    for (const DType dtype : all_dtypes) {
      for (const std::int64_t width : all_widths()) {
        check_random_mix(random, {1 + below(random, 5), width}, dtype, nullptr);
      }
      check_random_mix(random, {700, 9}, dtype, nullptr);
      check_random_mix(random, {3, 5000}, dtype, nullptr);
    }
  });
  for (int i = 0; i < 6; ++i) check_random_mix(random, {4100, 33}, DType::float32, &pool);
}

TEST(AddN, WritesToANewBufferTheFirstInputOrTheLast) {
  for (const int out : {-1, 0, 4}) {
    std::vector<Gradient> inputs;
    for (int i = 1; i <= 5; ++i) inputs.emplace_back(Tensor::full({37}, i));
    const KernelOptions options = {.out = out < 0 ? Tensor{} : std::get<Tensor>(inputs[out])};
    EXPECT_EQ(dense_sum(inputs, options).to_vector<float>(), Floats(37, 15));
  }
}

TEST(AddN, ReadsAnInputThatIsShiftedAgainstTheOutputBeforeItWrites) {
  Random random(9);
  const Tensor buffer = whole_numbers(random, {5001}, DType::float32);
  const Tensor front = buffer.slice(0, 0, 5000);
  const Tensor back = buffer.slice(0, 1, 5001);
  const Tensor expected = ExactSum({5000}).add(front).add(back).rounded(DType::float32);
  EXPECT_TRUE(same_bits(dense_sum({front, back}, {.out = back}), expected));
}

TEST(AddN, IsRightAtBothEndsWhenItWritesPastTheCache) {
  // 130 inputs of 512 KiB or more pass the limit of 64 MiB, though they are only two tensors.
  constexpr std::int64_t length = 131'072 + 37;
  ThreadPool pool(2);
  Random random(11);
  for (const DType dtype : {DType::float32, DType::int64}) {
    const Tensor repeated = whole_numbers(random, {length}, dtype);
    const Tensor last = whole_numbers(random, {length}, dtype);
    std::vector<Gradient> inputs(129, repeated);
    inputs.emplace_back(last);
    std::vector<std::int64_t> sums = repeated.astype(DType::int64).to_vector<std::int64_t>();
    for (std::int64_t& sum : sums) sum *= 129;
    const Tensor expected = ExactSum({length}).add(Tensor::from(sums)).add(last).rounded(dtype);
    on_every_instruction_set([&] {
      for (const bool at_end : {false, true}) {
        const Tensor out = fenced(Tensor::zeros({length}, dtype), at_end);
        EXPECT_TRUE(same_bits(dense_sum(inputs, {.out = out, .pool = &pool}), expected));
      }
    });
  }
}

TEST(AddN, AddsFromFirstToLast) {
  const Tensor large = Tensor::full({1, 2}, 1e8);
  const Tensor negative = Tensor::full({1, 2}, -1e8);
  const IndexedSlices one = pairs({0}, {1, 1});
  EXPECT_EQ(dense_sum({large, one, negative}).to_vector<float>(), (Floats{0, 0}));
  EXPECT_EQ(dense_sum({large, negative, one}).to_vector<float>(), (Floats{1, 1}));
  EXPECT_EQ(dense_sum({large, one.values(), negative}).to_vector<float>(), (Floats{0, 0}));
}

TEST(AddN, Rounds32Float16InputsOnce) {
  Random random(10);
  std::vector<Gradient> inputs;
  Floats sums(100, 0);
  for (int i = 0; i < 32; ++i) {
    const Tensor input = Tensor::from(random_floats(random, sums.size())).astype(DType::float16);
    inputs.emplace_back(input);
    const Floats wide = input.astype(DType::float32).to_vector<float>();
    for (std::size_t at = 0; at < sums.size(); ++at) sums[at] += wide[at];
  }
  EXPECT_TRUE(same_bits(dense_sum(inputs), Tensor::from(sums).astype(DType::float16)));
}

TEST(AddN, WidensAndRoundsEvery16BitValueAsTheScalarConversionsDo) {
  std::vector<std::uint16_t> patterns(1 << 16);
  for (std::size_t i = 0; i < patterns.size(); ++i) patterns[i] = static_cast<std::uint16_t>(i);
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Tensor all = Tensor::borrow(patterns.data(), {1 << 16}, dtype, {});
    for (const float addend : {-0.0F, 0x1p-24F, 0x1p-11F, 1.0F, -3.0F, 16.0F, 65504.0F}) {
      Floats sums = all.astype(DType::float32).to_vector<float>();
      for (float& sum : sums) sum += dtype == DType::bfloat16 ? float(BFloat16(addend)) : addend;
      const Tensor expected = Tensor::from(sums).astype(dtype);
      const Tensor other = Tensor::full(all.shape(), addend, dtype);
      on_every_instruction_set([&] { EXPECT_TRUE(same_bits(dense_sum({all, other}), expected)); });
    }
  }
}

TEST(AddN, KeepsIntegersExactAndWraps) {
  using Limits = std::numeric_limits<std::int64_t>;
  const Tensor a = Tensor::from(Ids{Limits::max(), std::int64_t{1} << 53});
  EXPECT_EQ(dense_sum({a, Tensor::from(Ids{1, 1})}).to_vector<std::int64_t>(),
            (Ids{Limits::min(), (std::int64_t{1} << 53) + 1}));
}

TEST(AddN, AddsRepeatedSlicesToABlock) {
  EXPECT_EQ(dense_sum({Tensor::full({3, 2}, 1), pairs({2, 2}, {1, 2, 3, 4})}).to_vector<float>(),
            (Floats{1, 1, 1, 1, 5, 7}));
}

TEST(AddN, GivesDistinctSlicesHoweverManyOfThreeAreEmpty) {
  for (unsigned filled = 0; filled < 8; ++filled) {
    std::vector<Gradient> inputs;
    float count = 0;
    for (unsigned i = 0; i < 3; ++i) {
      const bool empty = (filled >> i & 1U) == 0;
      count += empty ? 0 : 1;
      inputs.emplace_back(empty ? pairs({}, {}) : pairs({7, 2, 7}, {1, 2, 3, 4, 5, 6}, 9));
    }
    const auto sum = std::get<IndexedSlices>(add_n(inputs));
    const Floats values = {3 * count, 4 * count, 6 * count, 8 * count};
    const IndexedSlices expected = filled == 0 ? pairs({}, {}) : pairs({2, 7}, values, 9);
    EXPECT_TRUE(same_bits(sum.ids(), expected.ids()));
    EXPECT_TRUE(same_bits(sum.values(), expected.values()));
    EXPECT_EQ(sum.rows(), expected.rows());
  }
}

TEST(AddN, SumsSlicesOfEveryDtypeAndLayout) {
  Random random(11);
  for (const DType dtype : all_dtypes) {
    ExactSum expected({4, 9});
    std::vector<Gradient> inputs;
    for (const std::int64_t count : {40, 1, 90}) {
      const Tensor values = random_view(random, whole_numbers(random, {count, 9}, dtype));
      Ids ids;
      for (std::int64_t i = 0; i < count; ++i) ids.push_back(i % 4);
      expected.add(std::get<IndexedSlices>(
          inputs.emplace_back(IndexedSlices(random_view(random, Tensor::from(ids)), values))));
    }
    EXPECT_TRUE(
        same_bits(std::get<IndexedSlices>(add_n(inputs)).values(), expected.rounded(dtype)));
  }
}

TEST(AddN, TakesScalarsEmptyTensorsAbsentInputsAndItsOwnResults) {
  const Tensor two = Tensor::full({}, 2);
  EXPECT_TRUE(same_bits(dense_sum({add_n({two, Gradient{}, two}), two}), Tensor::full({}, 6)));
  EXPECT_EQ(dense_sum({Tensor::zeros({0, 3}), Tensor::zeros({0, 3})}).shape(), (Shape{0, 3}));
  EXPECT_FALSE(dense_sum({}).defined());
  EXPECT_FALSE(dense_sum({Gradient{}}).defined());
  EXPECT_NE(dense_sum({two}).address(), two.address());
}

TEST(AddN, RefusesInputsThatDisagreeAndWritesNothing) {
  const Tensor out = Tensor::full({3, 2}, 1);
  const auto error = [](const std::vector<Gradient>& inputs, const KernelOptions& options = {}) {
    return error_of([&] { add_n(inputs, options); });
  };
  EXPECT_EQ(error({Tensor::zeros({0, 3}), Tensor::zeros({2, 3})}),
            "add_n: expected all dense inputs to be float32 of shape (0, 3), got float32 of shape "
            "(2, 3)");
  EXPECT_THAT(error({Tensor::zeros({2, 3}), Tensor::zeros({0, 3})}), testing::HasSubstr("(0, 3)"));
  EXPECT_THAT(error({out, out.astype(DType::int32)}), testing::HasSubstr("got int32"));
  EXPECT_THAT(error({pairs({}, {}), IndexedSlices(Tensor::from(Ids{}), Tensor::zeros({0, 3}))}),
              testing::HasSubstr("(2,), got float32 of shape (3,)"));
  EXPECT_THAT(error({pairs({}, {}, 3), pairs({}, {}, 4)}), testing::HasSubstr("3 rows, got 4"));
  EXPECT_THAT(error({pairs({3}, {1, 1}), pairs({}, {}, 3)}), testing::HasSubstr("got id 3"));
  EXPECT_THAT(error({out, out, pairs({3}, {1, 1})}, {.out = out}), testing::HasSubstr("got id 3"));
  EXPECT_THAT(error({out}, {.accumulate = true}), testing::HasSubstr("accumulate"));
  EXPECT_THAT(error({pairs({}, {})}, {.accumulate = true}), testing::HasSubstr("accumulate"));
  EXPECT_EQ(out.to_vector<float>(), Floats(6, 1));
}

TEST(AddNLists, SumsEachPositionOnItsOwn) {
  const Tensor ones = Tensor::full({3, 2}, 1);
  const Tensor count = Tensor::from<std::int32_t>({4});
  const std::vector<Gradient> sums = add_n_lists({{ones, count, pairs({2}, {1, 2}), Gradient{}},
                                                  {pairs({0}, {1, 2}), count, {}, {}},
                                                  {ones, {}, pairs({2}, {3, 4}), {}}});
  ASSERT_EQ(sums.size(), 4);
  EXPECT_EQ(std::get<Tensor>(sums[0]).to_vector<float>(), (Floats{3, 4, 2, 2, 2, 2}));
  EXPECT_TRUE(same_bits(std::get<Tensor>(sums[1]), Tensor::from<std::int32_t>({8})));
  EXPECT_EQ(std::get<IndexedSlices>(sums[2]).ids().to_vector<std::int64_t>(), Ids{2});
  EXPECT_EQ(std::get<IndexedSlices>(sums[2]).values().to_vector<float>(), (Floats{4, 6}));
  EXPECT_FALSE(std::get<Tensor>(sums[3]).defined());
  EXPECT_TRUE(add_n_lists({}).empty());
}

TEST(AddNLists, ReadsAllPositionsBeforeItWrites) {
  const Tensor x = Tensor::from<float>({1, 2}, Shape{1, 2});
  const Tensor y = Tensor::from<float>({10, 20}, Shape{1, 2});
  const IndexedSlices of_x(Tensor::from<std::int64_t>({0}), x);
  const std::vector<Gradient> sums = add_n_lists({{y, x, x}, {x, of_x, y}}, {.out = {x, y, {}}});
  EXPECT_EQ(x.to_vector<float>(), (Floats{11, 22}));
  EXPECT_EQ(y.to_vector<float>(), (Floats{2, 4}));
  EXPECT_EQ(std::get<Tensor>(sums[2]).to_vector<float>(), (Floats{11, 22}));
  add_n_lists({{y, x}}, {.out = {x, y}, .accumulate = true});
  EXPECT_EQ(x.to_vector<float>(), (Floats{13, 26}));
  EXPECT_EQ(y.to_vector<float>(), (Floats{13, 26}));
}

TEST(AddNLists, NamesTheBadPositionAndWritesNone) {
  const Tensor two = Tensor::full({2}, 1);
  const Tensor three = Tensor::full({3}, 1);
  const auto message = [&](const std::vector<std::vector<Gradient>>& lists) {
    return error_of([&] { add_n_lists(lists, {.out = {two, {}}}); });
  };
  EXPECT_THAT(message({{two, two}, {two, three}}), testing::ContainsRegex("position 1.*\\(3,\\)"));
  EXPECT_THAT(message({{two, two}, {two}}), testing::HasSubstr("lists to have length 2, got 1"));
  EXPECT_THAT(message({{two}, {two}}), testing::HasSubstr("out to have length 1, got 2"));
  EXPECT_EQ(two.to_vector<float>(), (Floats{1, 1}));
}

}  // namespace
}  // namespace gradsum::test
