#include <gmock/gmock.h>
#include <gradsum/tape/tape.h>
#include <gradsum/worker/run.h>

#include <cmath>

#include "tests/support/errors.h"

namespace gradsum {
namespace {

using test::error_of;
using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;

Tensor floats(const std::vector<float>& values, const Shape& shape = {-1}) {
  return Tensor::from(values, shape);
}
Tensor ids(const std::vector<std::int64_t>& values) { return Tensor::from(values); }

std::vector<float> numbers(const Gradient& dense) {
  return std::get<Tensor>(dense).astype(DType::float32).to_vector<float>();
}
std::vector<float> numbers(const Value& value) { return numbers(value.tensor()); }

TEST(Tape, ComputesEachOperationAtOnceInEveryRealFloatDtype) {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    const Tape tape;
    // The transpose makes a strided leaf of [[1, -2], [3, 4]].
    const Value a = tape.leaf(floats({1, 3, -2, 4}, {2, 2}).astype(dtype).transpose());
    const Value b = tape.constant(floats({2, 4}).astype(dtype));
    EXPECT_THAT(numbers((a + b) * b - a / b), ElementsAre(5.5, 8.5, 8.5, 31));
    EXPECT_THAT(numbers(1 + 8 / b + (2 - b) * 3), ElementsAre(5, -3));
    EXPECT_THAT(numbers(2 * ((b - 1) / 2 + 1)), ElementsAre(3, 5));
    EXPECT_THAT(numbers(dot(a, b)), ElementsAre(-6, 22));
    EXPECT_THAT(numbers(add_n({b, b, sum(a, 0)})), ElementsAre(8, 10));
    EXPECT_THAT(numbers(sum(a, -1)), ElementsAre(-1, 7));
    EXPECT_THAT(numbers(concatenate({a, reshape(b, {2, 1})}, 1)), ElementsAre(1, -2, 2, 3, 4, 4));
    EXPECT_THAT(numbers(sigmoid(b - b)), ElementsAre(0.5, 0.5));
    EXPECT_THAT(numbers(squared_loss(sum(a, 1), b)), ElementsAre(9, 9));

    const Value root = sum(relu(a) * b);
    EXPECT_THAT(numbers(root), ElementsAre(24));
    tape.backward(root);
    EXPECT_EQ(std::get<Tensor>(tape.gradient(a)).dtype(), dtype);
    EXPECT_THAT(numbers(tape.gradient(a)), ElementsAre(2, 0, 2, 4));
  }
}

TEST(Tape, TheLogisticLossIsExactForLargeScores) {
  const Tape tape;
  const Value scores = tape.leaf(floats({3e38F, -3e38F, 200, -200, 30, 0}));
  const Value losses = logistic_loss(scores, tape.constant(floats({1, 0, 0, 1, 1, 1})));
  EXPECT_THAT(numbers(losses),
              ElementsAre(0, 0, 200, 200, FloatEq(std::exp(-30.0F)), FloatEq(std::log(2.0F))));
  EXPECT_THAT(numbers(sigmoid(scores)), ElementsAre(1, 0, 1, 0, 1, 0.5));
  tape.backward(sum(losses));
  EXPECT_THAT(numbers(tape.gradient(scores)), ElementsAre(0, 0, 1, -1, 0, -0.5));
}

TEST(Tape, ReluDoesNotHideANaN) {
  EXPECT_THAT(numbers(relu(Tape().leaf(floats({NAN})))), ElementsAre(testing::IsNan()));
}

TEST(Tape, ThreadsChangeNoBit) {
  std::vector<float> input(300'001);
  for (std::size_t i = 0; i < input.size(); ++i) input[i] = std::sin(static_cast<float>(i));
  const auto gradient = [&](ThreadPool* pool) {
    const Tape tape(pool);
    const Value x = tape.leaf(floats(input));
    tape.backward(sum(logistic_loss(relu(x) * sum(x), sigmoid(x))));
    return numbers(tape.gradient(x));
  };
  ThreadPool pool(3);
  EXPECT_TRUE(gradient(&pool) == gradient(nullptr));
}

TEST(Tape, EachBackwardReplacesTheLastAndUnusedLeavesHaveNoGradient) {
  const Tape tape;
  const Value a = tape.leaf(floats({3}));
  const Value b = tape.leaf(floats({5}));
  tape.backward(a * b);
  tape.backward(a * a);
  EXPECT_THAT(numbers(tape.gradient(a)), ElementsAre(6));
  EXPECT_FALSE(std::get<Tensor>(tape.gradient(b)).defined());
  EXPECT_FALSE(std::get<Tensor>(tape.gradient(tape.leaf(floats({1})))).defined());
}

TEST(Tape, LivesAsLongAsItsValuesAndNoLonger) {
  auto element = std::make_shared<float>(2);
  const std::weak_ptr watched = element;
  Value value = Tape().leaf(Tensor::borrow(element.get(), {}, DType::float32, {.owner = element}));
  element.reset();
  value = sigmoid(value * value) * 0 + value;
  EXPECT_THAT(numbers(value), ElementsAre(2));
  value = {};
  EXPECT_TRUE(watched.expired());
}

TEST(Tape, AnEmbeddingsGradientStaysSparse) {
  // No dense gradient of this height could be allocated.
  constexpr std::int64_t rows = std::int64_t{1} << 50;
  const Tape tape;
  const Value table = tape.leaf(floats({1, 2}).broadcast_to({rows, 2}));
  const Value pooled = pooled_lookup(table, {.ids = ids({7, 4}), .offsets = ids({0})});
  tape.backward(sum(gather(table, ids({rows - 1, 7, 7}))) + 10 * sum(pooled));
  const auto gradient = std::get<IndexedSlices>(tape.gradient(table));
  EXPECT_EQ(gradient.rows(), rows);
  EXPECT_THAT(gradient.ids().to_vector<std::int64_t>(), ElementsAre(4, 7, rows - 1));
  EXPECT_THAT(numbers(gradient.values()), ElementsAre(10, 10, 12, 12, 1, 1));
}

TEST(Tape, PushesReachTablesAndParameters) {
  const int status = run({}, [](Worker& worker) {
    const Sgd sgd{.lr = 1};
    const Table a = worker.table({.name = "a", .dim = 1, .optimizer = sgd, .init = Constant{2}});
    const Table b = worker.table({.name = "b", .dim = 1, .optimizer = sgd, .init = Constant{3}});
    const Parameter dense = worker.parameter({.name = "dense", .shape = {2}, .optimizer = sgd});
    const Parameter unused = worker.parameter(
        {.name = "unused", .optimizer = Sgd{.lr = 1, .weight_decay = 1}, .init = Constant{1}});
    const Tensor both = ids({-5, 9, -5});

    const Tape tape;
    const Value x = tape.pull(a, both);
    const Value y = tape.pull(b, both);
    const Value z = tape.pull(b, ids({9, 1, 2}));
    const Value w = tape.pull(dense);
    tape.pull(unused);
    tape.backward(sum(x * y) + sum(gather(z, ids({0, 1}))) + sum(gather(w, ids({1, 1}))));
    const auto gradient = std::get<IndexedSlices>(tape.gradient(x));
    EXPECT_THAT(gradient.ids().to_vector<std::int64_t>(), ElementsAre(-5, 9, -5));
    EXPECT_THAT(numbers(gradient.values()), ElementsAre(3, 3, 3));
    tape.push();
    EXPECT_THAT(error_of([&] { tape.push(); }), HasSubstr("one push for each backward()"));
    worker.step();

    EXPECT_THAT(numbers(a.pull(ids({-5, 9, 1}))), ElementsAre(-4, -1, 2));
    EXPECT_THAT(numbers(b.pull(ids({-5, 9, 1, 2}))), ElementsAre(-1, 0, 2, 3));
    EXPECT_THAT(numbers(dense.pull()), ElementsAre(0, -2));
    EXPECT_THAT(numbers(unused.pull()), ElementsAre(1));
  });
  EXPECT_EQ(status, 0);
}

TEST(Tape, RefusesANumberThatItsDtypeWouldLose) {
  const Value x = Tape().leaf(floats({2}).astype(DType::float16));
  EXPECT_EQ(error_of([&] { x / 100000.0; }),
            "divide: expected a number that float16 can hold, got 100000");
  EXPECT_THAT(error_of([&] { 1e-9 * x; }), HasSubstr("float16 can hold"));
  EXPECT_THAT(numbers(x * 0.0), ElementsAre(0));
  EXPECT_THAT(numbers(x / HUGE_VAL), ElementsAre(0));
}

TEST(Tape, NegatesAValue) {
  const Tape tape;
  const Value x = tape.leaf(floats({2, -3}));
  EXPECT_THAT(numbers(-x), ElementsAre(-2, 3));
  tape.backward(sum(-x));
  EXPECT_THAT(numbers(tape.gradient(x)), ElementsAre(-1, -1));
}

TEST(Tape, AGradientIsTheCallersToChange) {
  const Tape tape;
  const Value a = tape.leaf(floats({1}));
  const Value b = tape.leaf(floats({2}));
  tape.backward(sum(add_n({a, b})));
  *std::get<Tensor>(tape.gradient(a)).data<float>() = 7;
  EXPECT_THAT(numbers(tape.gradient(a)), ElementsAre(1));
  EXPECT_THAT(numbers(tape.gradient(b)), ElementsAre(1));
}

TEST(Tape, APullReadsARefilledBufferOfIdsAnew) {
  const int status = run({}, [](Worker& worker) {
    const Table table =
        worker.table({.name = "a", .dim = 1, .optimizer = Sgd{.lr = 1}, .init = Normal{.std = 1}});
    const Tensor buffer = ids({1});
    const Tape tape;
    const Value first = tape.pull(table, buffer);
    *buffer.data<std::int64_t>() = 2;
    const Value second = tape.pull(table, buffer);
    EXPECT_EQ(numbers(first), numbers(table.pull(ids({1}))));
    EXPECT_EQ(numbers(second), numbers(table.pull(ids({2}))));
    tape.backward(sum(first));
    EXPECT_THAT(std::get<IndexedSlices>(tape.gradient(first)).ids().to_vector<std::int64_t>(),
                ElementsAre(1));
  });
  EXPECT_EQ(status, 0);
}

TEST(Tape, MisuseIsNamedAndLeavesTheTapeUsable) {
  const Tape tape;
  const Value a = tape.leaf(floats({1, 2}));
  const Value column = tape.constant(floats({1, 2}, {2, 1}));
  const Value wide = tape.leaf(Tensor::zeros({2}, DType::float64));
  const Value foreign = Tape().leaf(floats({1}));
  const std::vector<std::pair<std::function<void()>, std::string>> cases = {
      {[&] { a + foreign; }, "add: expected values from one tape"},
      {[&] { tape.backward(foreign); }, "backward: expected a value from this tape"},
      {[&] { relu(Value()); }, "relu: expected a value from a tape"},
      {[&] { 2 * Value(); }, "multiply: expected a value from a tape"},
      {[&] { concatenate({}); }, "concatenate: expected at least one value"},
      {[&] {
         concatenate({a, wide});
       },
       "one dtype, got float32 and float64"},
      {[&] {
         concatenate({a, column});
       },
       "only in axis 0, got (2,) and (2, 1)"},
      {[&] { sum(a, -2); }, "sum: expected an axis of shape (2,), got -2"},
      {[&] { gather(a, ids({2})); }, "gather: "},
      {[&] { squared_loss(column, a); }, "squared_loss: expected targets in the scores' shape"},
      {[&] { logistic_loss(column, a); }, "scores' shape (2, 1), got (2,)"},
      {[&] { tape.leaf(ids({1})); }, "leaf: expected a real float dtype, got int64"},
      {[&] { tape.constant({}); }, "constant: expected a tensor"},
      {[&] { tape.backward(a); }, "backward: expected a root with one element, got shape (2,)"},
      {[&] { tape.backward(sum(column)); }, "got one made of constants"},
      {[&] { tape.gradient(column); }, "gradient: expected a leaf or a pull, got a constant"},
      {[&] { tape.gradient(a * a); }, "got the result of an operation"},
      {[&] { tape.gradient(a); }, "gradient: expected a backward() first"},
      {[&] { tape.push(); }, "push: expected a backward() first"}};
  for (const auto& [action, message] : cases) EXPECT_THAT(error_of(action), HasSubstr(message));
  tape.backward(sum(a * a));
  EXPECT_THAT(numbers(tape.gradient(a)), ElementsAre(2, 4));
}

}  // namespace
}  // namespace gradsum
