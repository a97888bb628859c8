#include "examples/train/folds.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "examples/train/data/gather.h"

namespace gradsum::train {
namespace {

Epoch mean_of_last(const std::vector<History>& histories) {
  const auto count = static_cast<double>(histories.size());
  Epoch mean;
  Quality quality;
  double auc_sum = 0;
  double aucs = 0;
  for (const History& history : histories) {
    const Epoch& epoch = history.epochs.back();
    mean.train_loss += epoch.train_loss / count;
    mean.seconds += epoch.seconds / count;
    const Quality& own = epoch.validation.value();
    quality.loss += own.loss / count;
    auc_sum += own.auc.value_or(0);
    aucs += own.auc ? 1 : 0;
  }
  if (aucs > 0) quality.auc = auc_sum / aucs;
  mean.validation = quality;
  return mean;
}

/// Trains a model for each fold on this thread. They go epoch by epoch together, and stop by their
/// mean.
History train_on_folds(const Problem& problem, const Folds& folds, Settings settings) {
  const std::int64_t epochs = settings.epochs;
  std::deque<Worker> workers;
  std::vector<std::unique_ptr<Model>> models;
  for (const Split& fold : folds) {
    models.push_back(
        make_model(workers.emplace_back(local({.threads = 1})), problem, settings, fold.train));
  }
  std::vector<History> histories(folds.size());
  const auto train_until = [&](std::int64_t last) {
    for (std::size_t i = 0; i < folds.size(); ++i) {
      train_epochs(workers[i], *models[i], problem.labels, settings, folds[i], last, histories[i]);
    }
  };
  if (folds.size() == 1) {
    train_until(epochs);
    return histories[0];
  }
  EarlyStopping stopping{.patience = std::min<std::int64_t>(settings.patience, 8)};
  settings.patience = epochs;
  History mean;
  for (std::int64_t number = 1; number <= epochs && !stopping.should_stop(); ++number) {
    train_until(number);
    if (stopping.record(mean.epochs.emplace_back(mean_of_last(histories)).validation.value().loss))
      mean.best_epoch = number;
  }
  return mean;
}

/// One epoch of one trial, on its way to the other workers.
struct TrialEpoch {
  std::size_t trial;
  Epoch epoch;
  bool best;
};

}  // namespace

Folds sample_folds(Worker& worker, const Problem& problem, const Settings& settings, bool whole,
                   double share) {
  const Dataset& dataset = *problem.train;
  const bool ranking = problem.labels.task() == Task::ranking;
  Part held = validation_part(settings, true);
  // A sample of rows would leave each user too few, and a sample of users has few held-out rows.
  const bool by_user = ranking && share < 1;
  if (by_user) held.held_out_share = 0.1;
  const auto of_sampled_user = [&](const Row& row) {
    Splitter splitter;
    Batch batch;
    problem.parser->parse(row, splitter, batch);
    return is_sampled(batch.ids[0], share);
  };
  const auto rows = [&](bool held_out, double own_share) {
    const auto wanted = [&](std::int64_t row) {
      return (by_user || is_sampled(row, own_share)) && held.has(row) == held_out;
    };
    return Stream(
        by_user ? dataset.gather(worker, wanted, of_sampled_user) : dataset.gather(worker, wanted),
        *problem.parser);
  };

  const double held_rows = settings.validation * static_cast<double>(dataset.rows());
  const double count = whole && !ranking
                           ? std::min({std::round(4000 / held_rows), 1 / settings.validation, 10.0})
                           : 1;
  Folds folds;
  for (; held.fold == 0 || held.fold + 1 <= count; ++held.fold) {
    Stream train = rows(false, share);
    Stream held_out = rows(true, whole ? 1 : sample_share(dataset, 6000 / settings.validation));
    if (train.rows() > 0 && held_out.rows() > 0)
      folds.push_back({.train = std::move(train), .held_out = std::move(held_out)});
  }
  return folds;
}

std::vector<History> run_together(Worker& worker, const std::vector<Trial>& trials) {
  std::vector<History> histories(trials.size());
  worker.pool().run(std::ssize(trials), [&](std::int64_t i) {
    if (i % worker.size() != worker.rank()) return;
    try {
      histories[i] = train_on_folds(trials[i].problem, trials[i].folds, trials[i].settings);
    } catch (const Diverged&) {
      histories[i] = {};
    }
  });
  std::vector<TrialEpoch> own;
  for (std::size_t i = 0; i < trials.size(); ++i) {
    for (const Epoch& epoch : histories[i].epochs)
      own.push_back({.trial = i, .epoch = epoch, .best = &epoch == &histories[i].best()});
    const Split& first = trials[i].folds.front();
    histories[i] = {.train_rows = first.train.rows(),
                    .validation_rows = first.held_out.value().rows()};
  }
  for (const TrialEpoch& each : gather_all(worker, std::move(own))) {
    History& history = histories[each.trial];
    history.epochs.push_back(each.epoch);
    if (each.best) history.best_epoch = std::ssize(history.epochs);
  }
  return histories;
}

}  // namespace gradsum::train
