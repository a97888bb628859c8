#include "examples/train/settings.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "examples/train/data/stream.h"

namespace gradsum::train {
namespace {

/// Small files need enough steps in an epoch; large ones, few round trips.
std::int64_t default_batch(std::int64_t rows, bool ratings) {
  const std::int64_t usual = ratings ? 1024 : 256;
  const std::int64_t batch = rows < 64 * usual ? std::max<std::int64_t>(rows / 64, 16)
                                               : std::clamp(rows / 512, usual, 4 * usual);
  return static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(batch)));
}

/// An epoch of a small file is cheap, teaches little and is judged on few rows.
void choose_stopping(const Options& options, std::int64_t rows, Settings& settings) {
  const double share = rows < 50 ? 0 : std::clamp(4000 / static_cast<double>(rows), 0.01, 0.1);
  settings.validation = options.validation.value_or(share);
  const std::int64_t epochs = rows <= 10'000 ? 300 : rows <= 2'000'000 ? 100 : 20;
  settings.epochs = options.epochs.value_or(settings.validation > 0 ? epochs : 10);
  settings.patience = rows <= 10'000 ? 20 : rows <= 2'000'000 ? 4 : 1;
}

/// The SGD rate above which the commonest features overshoot, their gradients being summed over
/// the batch.
double stable_sgd_lr(const Problem& problem, double batch) {
  Stream stream(*problem.train, *problem.parser, {.window_bytes = 4 << 20});
  stream.start(0);
  Batch sample;
  stream.next(4096).parse(sample);
  std::unordered_map<std::uint64_t, double> squares;
  double most = 1;
  for (std::size_t i = 0; i < sample.ids.size(); ++i) {
    double& sum = squares[static_cast<std::uint64_t>(sample.ids[i])];
    sum += sample.values[i] * sample.values[i];
    most = std::max(most, sum);
  }
  const double curvature = problem.labels.task() == Task::regression ? 1 : 0.25;
  return static_cast<double>(sample.size()) / (most * curvature * batch * problem.learnt.features);
}

double default_lr(const std::string& optimizer, const Problem& problem, bool ratings,
                  double batch) {
  // Every feature of an example moves its score, so wide examples need small steps.
  const double adagrad_lr = 0.2 / std::sqrt(problem.learnt.features);
  if (optimizer == "sgd") {
    // A user or an item is in few rows of a batch, so its rate need not fall with the batch's size.
    const double lr = adagrad_lr / (ratings ? 5 : std::sqrt(batch * problem.learnt.features));
    return std::min(lr, stable_sgd_lr(problem, batch));
  }
  return optimizer == "adam" ? adagrad_lr / 20 : adagrad_lr;
}

Optimizer make_optimizer(const std::string& name, double lr, double accumulator) {
  if (name == "sgd") return Sgd{.lr = lr};
  if (name == "adam") return Adam{.lr = lr};
  if (name == "ftrl") return Ftrl{.lr = lr, .beta = std::sqrt(accumulator)};
  if (name == "rowwise-adagrad") {
    return RowwiseAdagrad{.lr = lr, .initial_accumulator_value = accumulator};
  }
  return Adagrad{.lr = lr, .initial_accumulator_value = accumulator};
}

DType to_dtype(Precision precision) {
  if (precision == Precision::f32) return DType::float32;
  return precision == Precision::bf16 ? DType::bfloat16 : DType::float16;
}

}  // namespace

void Settings::set_for_run(const Options& options, const Device& own_device) {
  dense = options.dense;
  device = own_device;
  wire = options.wire;
  cache_rows = options.cache_rows;
  // A shard beside a worker has no idle time to fetch in.
  prefetch = options.run.servers > 0 || !options.run.connect.empty();
}

void Settings::set_lr(double rate) {
  lr = rate;
  // Every example adds to a bias's gradient, and SGD does not scale that sum down.
  dense_lr = optimizer_name == "sgd" ? std::min(lr, 1 / static_cast<double>(batch)) : lr;
  make_optimizers();
}

void Settings::make_optimizers() {
  optimizer = make_optimizer(optimizer_name, lr, accumulator);
  // A dense parameter has no rows.
  dense_optimizer = make_optimizer(optimizer_name == "rowwise-adagrad" ? "adagrad" : optimizer_name,
                                   dense_lr, accumulator);
}

TableOptions Settings::table(std::string name, std::int64_t width) const {
  return {.name = std::move(name),
          .dim = width,
          .optimizer = optimizer,
          .init = Normal{.std = init_std},
          .seed = seed,
          .min_count = min_count,
          .evict_after_steps = evict_after_steps,
          .cache_rows = cache_rows,
          .wire = to_dtype(wire),
          .storage = to_dtype(storage)};
}

ParameterOptions Settings::parameter(std::string name, const Shape& shape,
                                     const Initializer& init) const {
  return {.name = std::move(name),
          .shape = shape,
          .optimizer = dense_optimizer,
          .init = init,
          .seed = seed,
          .replicated = dense == Dense::allreduce,
          .device = device,
          .wire = to_dtype(wire)};
}

Settings choose_settings(const Options& options, const Problem& problem) {
  const std::int64_t rows = problem.train->rows();
  // With two or three features a row, as in libfm's ratings, pairs are all there is to learn.
  const bool ratings =
      problem.learnt.features <= 3 && problem.labels.task() != Task::classification;

  Settings settings;
  settings.model = options.model;
  settings.dim = options.dim.value_or(ratings ? 32 : 8);
  settings.batch = options.batch.value_or(default_batch(rows, ratings));
  choose_stopping(options, rows, settings);
  settings.l2 = options.l2.value_or(problem.labels.task() == Task::ranking ? 0.1
                                    : ratings                              ? 0.06
                                                                           : 0.001);
  // Small factors grow late, so the weights fit what they can before pairs start to overfit.
  settings.init_std = 0.015 / std::sqrt(problem.learnt.features);
  settings.seed = options.seed;
  settings.window_bytes = options.window_mib << 20;
  settings.min_count = options.min_count;
  settings.evict_after_steps = options.evict_after_steps;
  settings.storage = options.storage;
  settings.optimizer_name = options.optimizer;
  // A large start keeps a rare feature's few gradients from moving it by the whole rate.
  settings.accumulator = ratings ? 4 : 30;
  settings.set_lr(options.lr ? *options.lr
                             : default_lr(options.optimizer, problem, ratings,
                                          static_cast<double>(settings.batch)));
  return settings;
}

Settings continue_settings(const Options& options, const Problem& problem, Settings settings) {
  choose_stopping(options, problem.train->rows(), settings);
  settings.batch = options.batch.value_or(settings.batch);
  settings.l2 = options.l2.value_or(settings.l2);
  if (options.given.contains("--window")) settings.window_bytes = options.window_mib << 20;
  settings.set_lr(options.lr.value_or(settings.lr));
  return settings;
}

}  // namespace gradsum::train
