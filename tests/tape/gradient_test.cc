#include <gradsum/kernels/sparse.h>
#include <gradsum/tape/tape.h>
#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <utility>

namespace gradsum {
namespace {

using Values = std::vector<Value>;
using Function = std::function<Value(const Values&)>;

class FiniteDifferences : public testing::Test {
 protected:
  /// From 0.5 to 1.5 in size, clear of the pole of a division and the kink of a ReLU.
  Tensor draw(const Shape& shape) {
    std::vector<double> numbers(static_cast<std::size_t>(shape.elements()));
    for (double& number : numbers) {
      number = std::uniform_real_distribution(-1.0, 1.0)(random_);
      number += number < 0 ? -0.5 : 0.5;
    }
    return Tensor::from(numbers, shape);
  }

  /// Checks the gradient of a randomly weighted sum of the result by each element of each input.
  void check(const std::vector<Shape>& shapes, const Function& function) {
    std::vector<Tensor> inputs;
    for (const Shape& shape : shapes) inputs.push_back(draw(shape));
    Tensor weights;
    Values leaves;
    const auto objective = [&](const Tape& tape) {
      leaves.clear();
      for (const Tensor& input : inputs) leaves.push_back(tape.leaf(input));
      const Value result = function(leaves);
      if (!weights.defined()) weights = draw(result.tensor().shape());
      return sum(result * tape.constant(weights));
    };
    const Tape tape;
    tape.backward(objective(tape));
    std::vector<Tensor> gradients;
    for (const Value& leaf : leaves) {
      const Gradient gradient = tape.gradient(leaf);
      const auto* slices = std::get_if<IndexedSlices>(&gradient);
      gradients.push_back(slices != nullptr ? to_dense(*slices) : std::get<Tensor>(gradient));
    }

    constexpr double step = 1e-6;
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      ASSERT_EQ(gradients[input].shape(), shapes[input]);
      for (std::int64_t i = 0; i < inputs[input].size(); ++i) {
        const auto at = [&](double shift) {
          double& element = inputs[input].data<double>()[i];
          const double before = std::exchange(element, element + shift);
          const double value = *objective(Tape()).tensor().data<const double>();
          element = before;
          return value;
        };
        EXPECT_NEAR(gradients[input].data<const double>()[i], (at(step) - at(-step)) / (2 * step),
                    1e-6)
            << "element " << i << " of input " << input << ", " << to_string(shapes[input]);
      }
    }
  }

 private:
  std::mt19937 random_{7};
};

TEST_F(FiniteDifferences, AgreeWithBroadcastArithmetic) {
  for (const std::vector<Shape>& shapes : std::vector<std::vector<Shape>>{
           {{2, 3}, {2, 3}}, {{2, 1, 3}, {4, 1}}, {{}, {2, 3}}, {{2, 3}, {}}, {{3, 1}, {3, 0}}}) {
    check(shapes, [](const Values& x) { return x[0] + x[1]; });
    check(shapes, [](const Values& x) { return x[0] - x[1]; });
    check(shapes, [](const Values& x) { return x[0] * x[1]; });
    check(shapes, [](const Values& x) { return x[0] / x[1]; });
  }
  check({{3}}, [](const Values& x) { return (2 - x[0]) * 3 + 4 / x[0] - (x[0] - 1) / 5; });
}

TEST_F(FiniteDifferences, AgreeWithEveryKindOfDot) {
  for (const std::vector<Shape>& shapes : std::vector<std::vector<Shape>>{{{3}, {3}},
                                                                          {{3, 4}, {4, 2}},
                                                                          {{}, {2, 3}},
                                                                          {{2, 3, 4}, {4}},
                                                                          {{3, 4}, {2, 4, 3}},
                                                                          {{0, 4}, {4, 2}}}) {
    check(shapes, [](const Values& x) { return dot(x[0], x[1]); });
  }
}

TEST_F(FiniteDifferences, AgreeWithSumsAndChangesOfShape) {
  for (const int axis : {0, 1, -1}) {
    check({{2, 3, 4}}, [=](const Values& x) { return sum(x[0], axis); });
    check({{2, 0, 1}}, [=](const Values& x) { return sum(x[0], axis); });
  }
  check({{2, 3}}, [](const Values& x) { return sum(x[0]); });
  check({{2, 3}, {2, 3}}, [](const Values& x) { return add_n({x[0], x[1], x[0]}); });
  check({{2, 3}}, [](const Values& x) { return reshape(x[0], {-1, 2}); });
  check({{2, 3}, {4, 3}}, [](const Values& x) { return dot(x[0], transpose(x[1])); });
  check({{2, 3}, {1, 3}}, [](const Values& x) { return concatenate({x[0], x[1], x[0]}); });
  check({{6}, {2, 0}, {2, 1}}, [](const Values& x) {
    return concatenate({reshape(x[0], {2, 3}), x[1], x[2]}, -1);
  });
}

TEST_F(FiniteDifferences, AgreeWithLookups) {
  const Tensor ids = Tensor::from<std::int64_t>({3, 0, 3, 1});
  check({{5, 2}}, [&](const Values& x) { return gather(x[0], ids.reshape({2, 2})); });
  check({{5, 2}}, [&](const Values& x) { return sum(gather(x[0] * x[0], ids), 0); });
  for (const Pooling pooling : {Pooling::sum, Pooling::mean}) {
    for (const Tensor& weights : {Tensor(), draw({4})}) {
      const Bags bags{.ids = ids,
                      .offsets = Tensor::from<std::int64_t>({0, 3, 3}),
                      .weights = weights,
                      .pooling = pooling};
      check({{5, 2}}, [&](const Values& x) { return pooled_lookup(x[0], bags); });
    }
  }
}

TEST_F(FiniteDifferences, AgreeWithActivationsAndLosses) {
  check({{3, 5}}, [](const Values& x) { return relu(x[0]); });
  check({{3, 5}}, [](const Values& x) { return sum(sigmoid(x[0]), 0); });
  check({{7}, {7}}, [](const Values& x) { return logistic_loss(x[0], x[1]); });
  check({{7}, {7}}, [](const Values& x) { return squared_loss(x[0], x[1]); });
}

TEST_F(FiniteDifferences, AgreeWhereValuesAreUsedSeveralTimes) {
  const Tensor ids = Tensor::from<std::int32_t>({2, 2, 0});
  check({{3, 3}, {3}}, [&](const Values& x) {
    const Value hidden = sigmoid(dot(x[0], x[0]) + x[1]);
    return hidden * hidden - gather(hidden, ids) / gather(x[0], ids);
  });
}

}  // namespace
}  // namespace gradsum
