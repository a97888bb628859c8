// Holds random jobs against a serial model in double precision, and against each other bit for bit.

#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "tests/worker/ranks.h"

namespace gradsum::test {
namespace {

constexpr int workers = 3;
constexpr int height = 6000;

struct Push {
  Ids ids;
  Floats gradients;
};

/// A random job that every rank can generate for itself.
struct Plan {
  explicit Plan(unsigned seed) {
    std::mt19937 random(seed);
    const std::vector<Optimizer> optimizers = {
        Sgd{.lr = 0.1, .momentum = 0.5, .weight_decay = 0.01}, Adagrad{.lr = 0.1, .eps = 0.1},
        RowwiseAdagrad{.lr = 0.1, .eps = 0.1}, Adam{.lr = 0.1, .eps = 0.1}, Ftrl{.l1 = 0.1}};
    const std::array dims = {1, 3, 8, 17, 33, 64};
    table = {.name = "t",
             .dim = dims.at(random() % dims.size()),
             .rows = random() % 2 == 0 ? std::optional(height) : std::nullopt,
             .optimizer = optimizers[seed % optimizers.size()],
             .init = Normal{},
             .reduce = random() % 2 == 0 ? Reduce::sum : Reduce::mean,
             .seed = seed};
    for (int i = 0; i < height; ++i) ids.push_back(table.rows ? i : (std::int64_t{i} - 9) << 32);
    std::normal_distribution<float> normal;
    for (int worker = 0; worker < workers; ++worker) {
      // The last worker stays to the end, and reads the result.
      steps[worker].resize(worker == workers - 1 ? 5 : random() % 6);
      for (std::vector<Push>& step : steps[worker]) {
        step.resize(random() % 4);
        for (Push& push : step) {
          push.ids.resize(std::array{0, 1, 40, 5000}.at(random() % 4));
          for (std::int64_t& id : push.ids) id = ids[random() % (random() % height + 1)];
          push.gradients.resize(push.ids.size() * table.dim);
          for (float& gradient : push.gradients) gradient = normal(random);
        }
      }
    }
  }

  TableOptions table;
  Ids ids;
  std::array<std::vector<std::vector<Push>>, workers> steps;
};

struct Cell {
  double w = 0;
  double first = 0;
  double second = 0;
};

void update(const Optimizer& optimizer, int t, double g, double row_mean_square, Cell& cell) {
  auto& [w, first, second] = cell;
  if (const auto* sgd = std::get_if<Sgd>(&optimizer)) {
    first = sgd->momentum * first + g + sgd->weight_decay * w;
    w -= sgd->lr * first;
  } else if (const auto* adagrad = std::get_if<Adagrad>(&optimizer)) {
    first += g * g;
    w -= adagrad->lr * g / (std::sqrt(first) + adagrad->eps);
  } else if (const auto* rowwise = std::get_if<RowwiseAdagrad>(&optimizer)) {
    first += row_mean_square;
    w -= rowwise->lr * g / (std::sqrt(first) + rowwise->eps);
  } else if (const auto* adam = std::get_if<Adam>(&optimizer)) {
    first = 0.9 * first + 0.1 * g;
    second = 0.999 * second + 0.001 * g * g;
    w -= adam->lr * std::sqrt(1 - std::pow(0.999, t)) / (1 - std::pow(0.9, t)) * first /
         (std::sqrt(second) + adam->eps);
  } else {
    const Ftrl& ftrl = std::get<Ftrl>(optimizer);
    first += g - (std::sqrt(second + g * g) - std::sqrt(second)) / ftrl.lr * w;
    second += g * g;
    const double shrunk = std::copysign(std::max(std::abs(first) - ftrl.l1, 0.0), first);
    w = -shrunk * ftrl.lr / (ftrl.beta + std::sqrt(second));
  }
}

std::vector<Cell> serial_model(const Plan& plan, const Floats& initial) {
  const auto dim = static_cast<std::size_t>(plan.table.dim);
  std::vector<Cell> cells;
  for (const float value : initial) cells.push_back({.w = value});
  int t = 0;
  for (std::size_t step = 0; step < plan.steps.back().size(); ++step) {
    std::map<std::int64_t, std::vector<double>> sums;
    int present = 0;
    bool pushed = false;
    for (const auto& steps : plan.steps) {
      if (step >= steps.size()) continue;
      ++present;
      for (const Push& push : steps[step]) {
        pushed = true;
        for (std::size_t i = 0; i < push.ids.size(); ++i) {
          std::vector<double>& sum = sums.try_emplace(push.ids[i], dim).first->second;
          for (std::size_t k = 0; k < dim; ++k) sum[k] += push.gradients[i * dim + k];
        }
      }
    }
    t += pushed ? 1 : 0;
    for (auto& [id, sum] : sums) {
      double mean_square = 0;
      for (double& g : sum) {
        g /= plan.table.reduce == Reduce::mean ? present : 1;
        mean_square += g * g / static_cast<double>(dim);
      }
      const std::size_t row =
          std::lower_bound(plan.ids.begin(), plan.ids.end(), id) - plan.ids.begin();
      for (std::size_t k = 0; k < dim; ++k) {
        update(plan.table.optimizer, t, sum[k], mean_square, cells[row * dim + k]);
      }
    }
  }
  return cells;
}

void play(Worker& worker, const Plan& plan, Floats& initial, Floats& final) {
  const Table table = worker.table(plan.table);
  initial = rows(table, plan.ids);
  for (const std::vector<Push>& step : plan.steps.at(worker.rank())) {
    for (const Push& push : step) table.push(push.ids, push.gradients);
    worker.step();
  }
  if (worker.rank() == workers - 1) final = rows(table, plan.ids);
}

TEST(Model, RandomJobsMatchASerialModelWithTheSameBitsOnAnyServersAndThreads) {
  on_ranks(workers + 2, [] {
    start_mpi();
    std::vector<Plan> plans;
    for (unsigned seed = 0; seed < 15; ++seed) plans.emplace_back(seed);
    int status = 0;
    for (const Plan& plan : plans) {
      SCOPED_TRACE("seed " + std::to_string(plan.table.seed));
      Floats initial;
      std::array<Floats, 3> results;
      for (int servers = 0; servers <= 2; ++servers) {
        status |=
            run_on_first(workers + servers, {.servers = servers, .threads = 1 + servers % 2},
                         [&](Worker& worker) { play(worker, plan, initial, results[servers]); });
      }
      if (results[0].empty()) continue;
      for (const Floats& result : results) {
        EXPECT_EQ(std::memcmp(result.data(), results[0].data(), result.size() * sizeof(float)), 0);
      }
      const std::vector<Cell> expected = serial_model(plan, initial);
      double worst = 0;
      for (std::size_t i = 0; i < expected.size(); ++i) {
        const double error = std::abs(results[0][i] - expected[i].w);
        if (!(error <= worst)) worst = error;
      }
      EXPECT_LT(worst, 2e-5);
    }
    return status;
  });
}

TEST(Model, ASplitParameterHasTheSameBitsOnAnyServers) {
  Floats first;
  on_workers(2, {1, 0, 3}, [&](Worker& worker) {
    constexpr std::size_t count = 3 * 7001;
    const Parameter parameter = worker.parameter({.name = "p",
                                                  .shape = {3, 7001},
                                                  .optimizer = Adam{.lr = 0.1, .eps = 0.1},
                                                  .init = Uniform{}});
    std::vector<Cell> cells;
    for (const float value : parameter.pull().to_vector<float>()) cells.push_back({.w = value});
    for (int t = 1; t <= 3; ++t) {
      const auto gradient = [&](int rank, std::size_t i) { return std::sin(float(i * t + rank)); };
      Floats own(count);
      for (std::size_t i = 0; i < count; ++i) {
        own[i] = gradient(worker.rank(), i);
        update(parameter.options().optimizer, t, gradient(0, i) + gradient(1, i), 0, cells[i]);
      }
      parameter.push(own);
      worker.step();
    }
    const Floats result = parameter.pull().to_vector<float>();
    for (std::size_t i = 0; i < count; ++i) ASSERT_NEAR(result[i], cells[i].w, 1e-5);
    if (first.empty()) first = result;
    EXPECT_EQ(result, first);
  });
}

TEST(Model, AReplicatedParameterHasTheBitsOfOneOnTheServers) {
  on_workers(3, {0, 1}, [](Worker& worker) {
    std::vector<Parameter> parameters;
    for (const std::int64_t size : {1, 70'001}) {
      for (const Reduce reduce : {Reduce::sum, Reduce::mean}) {
        for (const bool replicated : {false, true}) {
          parameters.push_back(worker.parameter({.name = std::to_string(parameters.size()),
                                                 .shape = {size},
                                                 .optimizer = Adam{.lr = 0.1},
                                                 .init = Constant{1},
                                                 .reduce = reduce,
                                                 .replicated = replicated}));
        }
      }
    }
    std::mt19937 random(worker.rank());
    for (int step = 0; step < 6 + 3 * worker.rank(); ++step) {
      for (std::size_t i = 0; i < parameters.size(); i += 2) {
        Floats gradient(parameters[i].options().shape[0]);
        for (float& value : gradient) value = std::normal_distribution<float>()(random);
        const unsigned pushes = random() % 3;
        const unsigned rate = random() % 8;
        for (const Parameter& parameter : {parameters[i], parameters[i + 1]}) {
          for (unsigned push = 0; push < pushes; ++push) parameter.push(gradient);
          if (rate < 3) parameter.set_lr(0.1 * rate);
        }
      }
      worker.step();
      for (std::size_t i = 0; i < parameters.size(); i += 2) {
        ASSERT_TRUE(parameters[i].pull().to_vector<float>() ==
                    parameters[i + 1].pull().to_vector<float>());
      }
    }
    EXPECT_NE(*parameters.back().pull().data<float>(), 1);
  });
}

}  // namespace
}  // namespace gradsum::test
