#pragma once

#include <gradsum/gradsum.h>

#include <cstdint>
#include <optional>
#include <string>

#include "examples/train/data/problem.h"
#include "examples/train/options.h"

namespace gradsum::train {

/// The options, with the gaps filled from the task and the size of the training data.
struct Settings {
  ModelKind model = ModelKind::fm;
  std::int64_t dim = 0;
  std::int64_t epochs = 0;
  /// Training stops after this many epochs without a clear gain.
  std::int64_t patience = 0;
  std::int64_t batch = 0;
  std::string optimizer_name{};
  double lr = 0;
  double dense_lr = 0;
  /// Where Adagrad's sum of squares starts.
  double accumulator = 0;
  double l2 = 0;
  double init_std = 0;
  double validation = 0;
  Optimizer optimizer{};
  Optimizer dense_optimizer{};
  std::uint64_t seed = 0;
  std::int64_t window_bytes = 0;
  std::int64_t min_count = 1;
  std::optional<std::int64_t> evict_after_steps{};
  Precision storage = Precision::f32;

  // A checkpoint does not hold these: each run has its own.
  Dense dense = Dense::server;
  Device device{};
  Precision wire = Precision::f32;
  std::int64_t cache_rows = 0;
  /// Whether the next batch's rows are fetched while this one computes.
  bool prefetch = false;

  /// Sets those that a checkpoint does not hold.
  void set_for_run(const Options& options, const Device& own_device);
  /// Sets both rates, and makes the optimizers.
  void set_lr(double rate);
  /// Sets both optimizers from their name, rates and accumulator.
  void make_optimizers();
  /// Declarations that follow these settings.
  TableOptions table(std::string name, std::int64_t width) const;
  ParameterOptions parameter(std::string name, const Shape& shape, const Initializer& init) const;
};

/// Those that trials start from.
Settings choose_settings(const Options& options, const Problem& problem);
/// For new rows, and a model that was trained with `settings`.
Settings continue_settings(const Options& options, const Problem& problem, Settings settings);

}  // namespace gradsum::train
