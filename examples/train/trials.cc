#include "examples/train/trials.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <unordered_map>

#include "examples/train/data/gather.h"
#include "examples/train/epochs.h"
#include "examples/train/search.h"

namespace gradsum::train {
namespace {

/// Roughly the nanoseconds that one thread takes to train on a row.
double row_work(const Problem& problem, const Settings& settings) {
  const auto dim = static_cast<double>(settings.dim);
  if (problem.labels.task() == Task::ranking) return 1000 + 15 * dim;
  const double work = 100 + problem.learnt.features * (15 + dim);
  return settings.model == ModelKind::deepfm ? 1000 + 6 * work : work;
}

/// Seconds for a small file, and for a large one a share of the least that its training can take.
double work_allowed(const Problem& problem, const Settings& settings) {
  const auto rows = static_cast<double>(problem.train->rows());
  const double largeness = std::max(rows / 600'000, rows * problem.learnt.features / 20e6);
  const auto epochs = static_cast<double>(std::min(settings.epochs, settings.patience + 2));
  return std::max(24e9 * std::min(1.0, 2 - 2 * largeness), epochs * rows * row_work(problem, settings) / 5);
}

/// The share of a sample's features that occur just once. So many of further rows would be new.
double unseen_share(Worker& worker, const Problem& problem) {
  const double share = sample_share(*problem.train, std::min(25'000.0, 250'000 / problem.learnt.features));
  Stream rows(problem.train->gather(worker, [&](std::int64_t row) { return is_sampled(row, share); }), *problem.parser);
  rows.start(std::nullopt);
  Batch batch;
  rows.next(rows.rows()).parse(batch);
  std::unordered_map<std::int64_t, int> counts;
  for (const std::int64_t id : batch.ids) ++counts[id];
  const auto once = std::ranges::count_if(counts, [](const auto& each) { return each.second == 1; });
  return static_cast<double>(once) / static_cast<double>(batch.ids.size() + 1);
}

double two_digits(double value) { return std::stod(fmt::format("{:.2g}", value)); }

using Folds = std::vector<Split>;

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

/// Trains a model for each fold, in jobs of their own on this thread. They go epoch by epoch
/// together, and stop by their mean.
History train_on_folds(const Problem& problem, Settings settings, const Folds& folds, std::int64_t epochs) {
  std::deque<Worker> workers;
  std::vector<std::unique_ptr<Model>> models;
  for (const Split& fold : folds) {
    models.push_back(make_model(workers.emplace_back(local({.threads = 1})), problem, settings, fold.train));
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
    if (stopping.record(mean.epochs.emplace_back(mean_of_last(histories)).validation.value().loss)) mean.best_epoch = number;
  }
  return mean;
}

/// One epoch of one trial, on its way to the other workers.
struct TrialEpoch {
  std::size_t trial;
  Epoch epoch;
  bool best;
};

class Trials {
 public:
  Trials(Worker& worker, const Problem& problem, const Options& options, const Settings& settings)
      : worker_(worker),
        problem_(problem),
        options_(options),
        first_(settings),
        whole_(is_rehearsed(problem, settings)) {
    if (!options.dim) first_.dim = std::max<std::int64_t>(first_.dim, 16);
    if (!options.l2) first_.l2 = std::max(first_.l2, 0.01);
    if (whole_) return;
    // A sample cannot show all the pairs that the whole file can teach. So where the features are few
    // enough for each to be well learnt, the search starts wide.
    if (!options.dim && unseen_share(worker, problem) < 0.02) first_.dim = 64;
    const double rows = std::clamp(work_allowed(problem, first_) / row_work(problem, first_) / 300,
                                   25'000.0, 200'000.0);
    share_ = sample_share(*problem.train, rows);
    const double epoch_work =
        share_ * static_cast<double>(problem.train->rows()) * row_work(problem, first_);
    epochs_ = std::min(first_.epochs,
                       static_cast<std::int64_t>(work_allowed(problem, first_) / epoch_work / 6));
  }

  void run(SavedJob& job, const Progress& progress) const {
    const Point high = {
        .dim = options_.dim ? 0 : first_.dim < 64 ? 2 : 1, .lr = options_.lr ? 0 : 3, .l2 = options_.l2 ? 0 : 3};
    const Point low = {.dim = options_.dim ? 0 : -1,
                       .lr = options_.lr ? 0 : -3,
                       .l2 = options_.l2 ? 0 : -4};
    if (!whole_ && (high == low || epochs_ < std::min<std::int64_t>(first_.epochs, 2))) return;
    const Folds folds = sample();
    if (folds.empty()) return;
    double train_rows = 0;
    double held_rows = 0;
    for (const Split& fold : folds) {
      train_rows += static_cast<double>(fold.train.rows());
      held_rows += static_cast<double>(fold.held_out.value().rows());
    }

    // A gain of less than about two nats over all held-out rows is within their noise. What holds for a
    // sample must be clearer still, to be trusted for the whole file.
    Search search(low, high, (whole_ ? 4 : 12) / held_rows);
    std::map<Point, History> outcomes;
    const auto work_of = [&](const Point& point, const History& like) {
      return train_rows * static_cast<double>(like.epochs.size()) *
             row_work(problem_, for_trial(point));
    };
    double work = 0;
    for (std::vector<Point> points; !(points = search.propose()).empty();) {
      double expected = work;
      for (const Point& point : points) expected += work_of(point, outcomes[search.best()]);
      if (expected > work_allowed(problem_, for_job(search.best()))) break;
      const std::vector<History> histories = try_points(points, folds);
      std::map<Point, double> losses;
      for (std::size_t i = 0; i < points.size(); ++i) {
        const History& history = outcomes[points[i]] = histories[i];
        losses[points[i]] = history.epochs.empty() ? std::numeric_limits<double>::infinity()
                                                   : history.best().validation.value().loss;
        work += work_of(points[i], history);
        if (high != low) progress.end_trial(flags_of(for_job(points[i])), history);
      }
      search.record(losses);
    }
    job.settings = for_job(search.best());
    job.chosen = flags_of(job.settings);
    if (!whole_) return;
    if (outcomes[search.best()].epochs.empty()) throw Diverged(job.settings);
    job.rehearsal = outcomes[search.best()];
  }

 private:
  Settings at(const Point& point, double l2_scale) const {
    Settings settings = first_;
    if (point.dim != 0) settings.dim = point.dim < 0 ? first_.dim / 2 : (first_.dim < 64 ? 64 : 128) * point.dim;
    if (!options_.lr) settings.set_lr(two_digits(first_.lr * std::pow(2.2, point.lr)));
    settings.l2 =
        (options_.l2 ? first_.l2 : two_digits(first_.l2 * std::pow(l2_step(), point.l2))) *
        l2_scale;
    return settings;
  }

  /// Ratings are the more sensitive to the penalty.
  double l2_step() const { return first_.l2 > 0.01 ? 1.5 : 3; }

  /// A feature is in fewer rows of a sample, so it needs more of a penalty there. The first guess
  /// is for the sample, unless the user gave one.
  double sample_l2_scale() const {
    return problem_.labels.task() == Task::ranking ? 1 : std::pow(share_, -0.3);
  }

  Settings for_job(const Point& point) const {
    Settings settings = at(point, 1);
    if (!options_.l2) settings.l2 = two_digits(settings.l2 / sample_l2_scale());
    return settings;
  }

  Settings for_trial(const Point& point) const {
    Settings settings = at(point, options_.l2 ? sample_l2_scale() : 1);
    if (!whole_) settings.patience = 2;
    // These differ from run to run, and must not change the choice.
    settings.dense = Dense::server;
    settings.device = {};
    settings.wire = Precision::f32;
    settings.cache_rows = 0;
    settings.prefetch = false;
    return settings;
  }

  std::string flags_of(const Settings& settings) const {
    std::string flags;
    if (!options_.dim) flags += fmt::format(" --dim {}", settings.dim);
    if (!options_.lr) flags += fmt::format(" --lr {}", settings.lr);
    if (!options_.l2) flags += fmt::format(" --l2 {}", settings.l2);
    return flags.empty() ? flags : flags.substr(1);
  }

  /// A small file is divided in several ways, until enough of its rows have been held out.
  Folds sample() const {
    const double held_rows = first_.validation * static_cast<double>(problem_.train->rows());
    const bool one = !whole_ || problem_.labels.task() == Task::ranking;
    const double count = one ? 1 : std::min({std::round(4000 / held_rows), 1 / first_.validation, 10.0});
    Folds folds;
    for (int fold = 0; fold == 0 || fold + 1 <= count; ++fold) {
      if (std::optional<Split> split = sample_fold(fold)) folds.push_back(std::move(*split));
    }
    return folds;
  }

  /// Absent if either side has no rows.
  std::optional<Split> sample_fold(int fold) const {
    const Dataset& dataset = *problem_.train;
    const bool by_user = problem_.labels.task() == Task::ranking && share_ < 1;
    Part held = validation_part(first_, true);
    held.fold = fold;
    // A sample of rows would leave each user too few, and a sample of users has few held-out rows.
    if (by_user) held.held_out_share = 0.1;
    const double held_share =
        whole_ ? 1 : std::min(1.0, sample_share(dataset, 6000 / first_.validation));
    const auto of_sampled_user = [&](const Row& row) {
      Splitter splitter;
      Batch batch;
      problem_.parser->parse(row, splitter, batch);
      return is_sampled(batch.ids[0], share_);
    };
    const auto rows = [&](bool held_out, double share) {
      const auto wanted = [&](std::int64_t row) {
        return (by_user || is_sampled(row, share)) && held.has(row) == held_out;
      };
      return Stream(by_user ? dataset.gather(worker_, wanted, of_sampled_user)
                            : dataset.gather(worker_, wanted),
                    *problem_.parser);
    };
    Stream train = rows(false, share_);
    Stream held_out = rows(true, held_share);
    if (train.rows() == 0 || held_out.rows() == 0) return std::nullopt;
    return Split{.train = std::move(train), .held_out = std::move(held_out)};
  }

  History try_point(const Point& point, const Folds& folds) const {
    const Settings settings = for_trial(point);
    try {
      return train_on_folds(problem_, settings, folds, whole_ ? settings.epochs : epochs_);
    } catch (const Diverged&) {
      return {};
    }
  }

  /// The workers and their threads share out the trials.
  std::vector<History> try_points(const std::vector<Point>& points, const Folds& folds) const {
    std::vector<History> histories(points.size());
    worker_.pool().run(std::ssize(points), [&](std::int64_t i) {
      if (i % worker_.size() == worker_.rank()) histories[i] = try_point(points[i], folds);
    });
    std::vector<TrialEpoch> own;
    for (std::size_t trial = 0; trial < points.size(); ++trial) {
      for (const Epoch& epoch : histories[trial].epochs) {
        own.push_back({.trial = trial, .epoch = epoch, .best = &epoch == &histories[trial].best()});
      }
      histories[trial] = {.train_rows = folds[0].train.rows(), .validation_rows = folds[0].held_out.value().rows()};
    }
    for (const TrialEpoch& each : gather_all(worker_, std::move(own))) {
      History& history = histories[each.trial];
      history.epochs.push_back(each.epoch);
      if (each.best) history.best_epoch = std::ssize(history.epochs);
    }
    return histories;
  }

  Worker& worker_;
  const Problem& problem_;
  const Options& options_;
  Settings first_;
  /// Whether a trial has all rows and epochs. If not, it has this share and so many.
  bool whole_;
  double share_ = 1;
  std::int64_t epochs_ = 0;
};

}  // namespace

bool is_rehearsed(const Problem& problem, const Settings& settings) {
  constexpr double rows_max = 120'000;
  constexpr double features_max = 5e6;
  return problem.train && settings.validation > 0 &&
         sample_share(*problem.train, std::min(rows_max, features_max / problem.learnt.features)) ==
             1;
}

void run_trials(Worker& worker, const Problem& problem, const Options& options, SavedJob& job,
                const Progress& progress) {
  if (job.settings.validation > 0)
    Trials(worker, problem, options, job.settings).run(job, progress);
}

}  // namespace gradsum::train
