#include <cmath>
#include <limits>

#include "kernels/src/cpu/rows.h"
#include "kernels/src/update_rule.h"
#include "tests/kernels/support.h"

namespace gradsum::test {
namespace {

const std::vector<Optimizer> optimizers = {
    Sgd{.lr = 0.1},
    Sgd{.lr = 0.1, .weight_decay = 0.2},
    Sgd{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.1},
    Sgd{.lr = 0.1, .momentum = 0.8, .nesterov = true},
    Adagrad{.lr = 0.1},
    Adagrad{0.3, 0.2, 0.1, 0.5, 0.01},
    RowwiseAdagrad{.lr = 0.1},
    RowwiseAdagrad{0.3, 0.2, 0.1, 0.5, 0.01},
    Adam{.lr = 0.1},
    Adam{.lr = 0.2, .betas = {0.7, 0.9}, .eps = 0.01, .weight_decay = 0.1},
    Adam{.lr = 0.2, .weight_decay = 0.5, .decoupled_weight_decay = true},
    Ftrl{},
    Ftrl{.lr = 0.5, .beta = 0.3, .l1 = 0.4, .l2 = 0.2, .initial_accumulator_value = 0.1},
};

/// The formulas of optimizer.h for one value, in double precision.
struct PlainValue {
  double w = 0;
  double t = 0;
  double first = 0;
  double second = 0;

  void apply(const Sgd& o, double g, double /*mean_square*/) {
    first = o.momentum * first + g;
    w -= o.lr * (o.nesterov ? g + o.momentum * first : first);
  }
  template <class AnyAdagrad>
  void apply(const AnyAdagrad& o, double g, double mean_square) {
    first += std::is_same_v<AnyAdagrad, Adagrad> ? g * g : mean_square;
    w -= o.lr / (1 + (t - 1) * o.lr_decay) * g /
         (std::sqrt(o.initial_accumulator_value + first) + o.eps);
  }
  void apply(const Adam& o, double g, double /*mean_square*/) {
    if (o.decoupled_weight_decay) {
      g -= o.weight_decay * w;
      w *= 1 - o.lr * o.weight_decay;
    }
    first += (1 - o.betas[0]) * (g - first);
    second += (1 - o.betas[1]) * (g * g - second);
    w -= o.lr * std::sqrt(1 - std::pow(o.betas[1], t)) / (1 - std::pow(o.betas[0], t)) * first /
         (std::sqrt(second) + o.eps);
  }
  void apply(const Ftrl& o, double g, double /*mean_square*/) {
    const double n = o.initial_accumulator_value + second;
    first += g - (std::sqrt(n + g * g) - std::sqrt(n)) / o.lr * w;
    second += g * g;
    const double denominator = (o.beta + std::sqrt(n + g * g)) / o.lr + o.l2;
    w = std::abs(first) <= o.l1 ? 0 : (std::copysign(o.l1, first) - first) / denominator;
  }
};

template <class Settings>
void plain_step(const Settings& settings, std::vector<PlainValue>& row, const Floats& gradients) {
  std::vector<double> g(gradients.begin(), gradients.end());
  double squares = 0;
  for (std::size_t i = 0; i < row.size(); ++i) {
    if constexpr (requires { settings.weight_decay; }) g[i] += settings.weight_decay * row[i].w;
    squares += g[i] * g[i];
  }
  for (std::size_t i = 0; i < row.size(); ++i) {
    ++row[i].t;
    row[i].apply(settings, g[i], squares / static_cast<double>(row.size()));
  }
}

/// The values followed by their first state.
Floats new_row(const Optimizer& optimizer, Floats values) {
  const std::size_t width = values.size();
  values.resize(width + state_width(optimizer, width), std::numeric_limits<float>::quiet_NaN());
  initialise_state(optimizer, width, values.data() + width);
  return values;
}

void update_row(const Optimizer& optimizer, std::int64_t step, float* row,
                const Floats& gradients) {
  cpu::update_rows(optimizer, step, {&row, 1}, {gradients.data()}, gradients.size(), nullptr);
}

TEST(Optimizers, FollowTheirFormulasAtEveryWidthAndStayInsideTheRow) {
  on_every_instruction_set([] {
    Random random(12);
    for (const Optimizer& optimizer : optimizers) {
      for (const std::int64_t width : all_widths()) {
        const Floats start = random_floats(random, width);
        const Tensor row = fenced(Tensor::from(new_row(optimizer, start)), below(random, 2) == 0);
        std::vector<PlainValue> plain;
        for (const float value : start) plain.push_back({.w = value});
        for (std::int64_t step = 1; step <= 4; ++step) {
          const Floats gradients = random_floats(random, width);
          update_row(optimizer, step, row.data<float>(), gradients);
          std::visit([&](const auto& each) { plain_step(each, plain, gradients); }, optimizer);
        }
        for (std::int64_t i = 0; i < width; ++i) {
          ASSERT_NEAR(row.data<float>()[i], plain[i].w, 1e-5)
              << to_string(optimizer) << ", width " << width;
        }
      }
    }
  });
}

TEST(Optimizers, GiveARowTheSameBitsAloneAmongOthersAndAsDenseValues) {
  constexpr std::size_t width = 9;
  constexpr std::size_t count = 5001;
  Random random(13);
  ThreadPool pool(3);
  const Floats start = random_floats(random, count * width);
  const Floats gradients = random_floats(random, start.size());
  const auto row_of = [](const Floats& all, std::size_t i) {
    return Floats(all.data() + i * width, all.data() + (i + 1) * width);
  };
  for (const Optimizer& optimizer : optimizers) {
    const bool has_dense_form = !std::holds_alternative<RowwiseAdagrad>(optimizer);
    std::vector<Floats> alone;
    for (std::size_t i = 0; i < count; ++i) alone.push_back(new_row(optimizer, row_of(start, i)));
    std::vector<Floats> together = alone;
    std::vector<float*> rows;
    for (Floats& row : together) rows.push_back(row.data());
    Floats dense = new_row(optimizer, start);
    for (std::int64_t step = 1; step <= 2; ++step) {
      for (std::size_t i = 0; i < count; ++i) {
        update_row(optimizer, step, alone[i].data(), row_of(gradients, i));
      }
      cpu::update_rows(optimizer, step, rows, {gradients.data()}, width, &pool);
      if (!has_dense_form) continue;
      cpu::update_dense(optimizer, step, {dense.data(), start.size()}, dense.data() + start.size(),
                        gradients.data(), &pool);
    }
    ASSERT_TRUE(together == alone) << to_string(optimizer);
    for (std::size_t i = 0; has_dense_form && i < count; ++i) {
      ASSERT_EQ(row_of(dense, i), row_of(alone[i], 0)) << to_string(optimizer);
    }
  }
}

TEST(Optimizers, LeaveAValueAloneWhereTheDenominatorIsZero) {
  on_every_instruction_set([] {
    for (const Optimizer& optimizer : std::vector<Optimizer>{
             Adagrad{.eps = 0}, RowwiseAdagrad{.eps = 0}, Adam{.eps = 0}, Ftrl{.beta = 0}}) {
      const Floats start = new_row(optimizer, Floats(17, 2));
      Floats row = start;
      update_row(optimizer, 1, row.data(), Floats(17, 0));
      EXPECT_EQ(row, start) << to_string(optimizer);
    }
  });
}

TEST(Optimizers, NameASettingThatIsOutOfRange) {
  const auto error = [](const Optimizer& optimizer) {
    return error_of([&] { validate(optimizer, "table"); });
  };
  for (const Optimizer& optimizer : optimizers) EXPECT_NO_THROW(validate(optimizer, "table"));
  EXPECT_EQ(error(Sgd{.lr = -1}),
            "table: expected Sgd's lr to be a finite float32 of 0 or more, got -1");
  EXPECT_EQ(error(Adam{.betas = {0.9, 1}}),
            "table: expected Adam's betas[1] to be in [0, 1), got 1");
  EXPECT_THAT(error(Sgd{.nesterov = true}), testing::HasSubstr("momentum"));
  EXPECT_THAT(error(Adagrad{.eps = std::nan("")}), testing::HasSubstr("eps"));
  EXPECT_THAT(error(RowwiseAdagrad{.lr = 1e300}), testing::HasSubstr("got 1e+300"));
  EXPECT_THAT(error(Ftrl{.lr = 0}), testing::HasSubstr("above 0"));
}

TEST(Optimizers, PrintEverySettingInFull) {
  EXPECT_EQ(to_string(Optimizer{Sgd{.lr = std::nextafter(0.1, 1.0)}}),
            "Sgd(lr=0.10000000000000002, momentum=0, weight_decay=0, nesterov=false)");
}

TEST(Optimizers, AValueWhoseUpdateWouldOverflowKeepsItselfAndItsState) {
  const std::vector<Optimizer> rules = {Sgd{.lr = 1e30}, Sgd{.lr = 1e30, .momentum = 0.5},
                                        Adagrad{},       RowwiseAdagrad{},
                                        Adam{},          Ftrl{}};
  for (const Optimizer& optimizer : rules) {
    for (const std::size_t width : {1, 3, 8, 37}) {
      for (std::size_t at = 0; at < width; ++at) {
        std::vector<float> row(width + state_width(optimizer, width), 1);
        std::vector<float> gradients(width, 1e-30F);
        gradients[at] = 3e20F;
        float* first = row.data();
        EXPECT_FALSE(
            cpu::update_rows(optimizer, 1, {&first, 1}, {gradients.data()}, width, nullptr));
        EXPECT_TRUE(cpu::all_finite(row));
        EXPECT_EQ(row[at], 1);
        gradients[at] = 1e-30F;
        EXPECT_TRUE(
            cpu::update_rows(optimizer, 2, {&first, 1}, {gradients.data()}, width, nullptr));
      }
    }
  }
}

}  // namespace
}  // namespace gradsum::test
