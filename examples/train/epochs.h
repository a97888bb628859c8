#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "examples/train/data/problem.h"
#include "examples/train/data/stream.h"
#include "examples/train/early_stopping.h"
#include "examples/train/history.h"
#include "examples/train/model.h"
#include "examples/train/predictions.h"
#include "examples/train/settings.h"

// Passes of a model over rows, for the job itself and for its trials. All calls are collective.

namespace gradsum::train {

/// Thrown when scores grow without bound.
class Diverged : public Error {
 public:
  explicit Diverged(const Settings& settings);
};

/// A worker's rows to train on, and those held out to judge each epoch, if any.
struct Split {
  Stream train;
  std::optional<Stream> held_out{};
};

/// The seeded division that `settings` ask for.
Part validation_part(const Settings& settings, bool held_out);
Stream own_rows(const Worker& worker, const Problem& problem, const Dataset& dataset,
                const Settings& settings, const Part& part = {});

/// It borrows its arguments, but for `rows`, which ranking draws its negatives from.
std::unique_ptr<Model> make_model(Worker& worker, const Problem& problem, const Settings& settings,
                                  const std::optional<Stream>& rows);

/// What the caller does beside training.
struct EpochEvents {
  /// After each step within an epoch. If it returns true, `history` is brought up to date, all
  /// steps are applied, and `settled` is called.
  std::function<bool(const PartEpoch&)> stepped{};
  std::function<void()> settled{};
  /// With `last` if no other follows.
  std::function<void(const EarlyStopping&, bool last)> ended_epoch{};
};

/// Trains from where `history` is, for up to `epochs` epochs, or until the held-out rows stop
/// gaining.
void train_epochs(Worker& worker, Model& model, const Labels& labels, const Settings& settings,
                  Split split, std::int64_t epochs, History& history,
                  const EpochEvents& events = {});

/// Shows every worker all predictions of `rows`, in the files' order, a batch at a time.
void predict(Worker& worker, Model& model, const Labels& labels, const Settings& settings,
             Stream& rows, const std::function<void(std::span<const Prediction>)>& visit);

}  // namespace gradsum::train
