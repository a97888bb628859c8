#include "examples/train/trials.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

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
  return std::max(12e9 * (1 - largeness), epochs * rows * row_work(problem, settings) / 5);
}

double two_digits(double value) { return std::stod(fmt::format("{:.2g}", value)); }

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
    if (!options.dim) first_.dim = whole_ ? std::max<std::int64_t>(first_.dim, 16) : 32;
    if (!options.l2) first_.l2 = std::max(first_.l2, 0.01);
    if (whole_) return;
    const double rows = std::clamp(work_allowed(problem, first_) / row_work(problem, first_) / 100,
                                   25'000.0, 200'000.0);
    share_ = sample_share(*problem.train, rows);
    const double epoch_work =
        share_ * static_cast<double>(problem.train->rows()) * row_work(problem, first_);
    epochs_ = std::min(first_.epochs,
                       static_cast<std::int64_t>(work_allowed(problem, first_) / epoch_work / 6));
  }

  void run(SavedJob& job, const Progress& progress) const {
    const Point high = {
        .dim = options_.dim ? 0 : 2, .lr = options_.lr ? 0 : 3, .l2 = options_.l2 ? 0 : 3};
    const Point low = {.dim = options_.dim || !whole_ ? 0 : -1,
                       .lr = options_.lr ? 0 : -3,
                       .l2 = options_.l2 ? 0 : -4};
    if (!whole_ && (high == low || epochs_ < std::min<std::int64_t>(first_.epochs, 2))) return;
    const std::optional<Split> split = sample();
    if (!split) return;

    Search search(low, high);
    std::map<Point, History> outcomes;
    const auto work_of = [&](const Point& point, const History& like) {
      return static_cast<double>(split->train.rows() * std::ssize(like.epochs)) *
             row_work(problem_, for_trial(point));
    };
    double work = 0;
    for (std::vector<Point> points; !(points = search.propose()).empty();) {
      double expected = work;
      for (const Point& point : points) expected += work_of(point, outcomes[search.best()]);
      if (expected > work_allowed(problem_, for_job(search.best()))) break;
      const std::vector<History> histories = try_points(points, *split);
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
    if (point.dim != 0) settings.dim = point.dim < 0 ? first_.dim / 2 : 64 * point.dim;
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

  /// Absent if either side has no rows.
  std::optional<Split> sample() const {
    const Dataset& dataset = *problem_.train;
    const bool by_user = problem_.labels.task() == Task::ranking && share_ < 1;
    Part held = validation_part(first_, true);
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

  History try_point(const Point& point, const Split& split) const {
    const Settings settings = for_trial(point);
    Worker alone = local({.threads = 1});
    History history;
    try {
      train_epochs(alone, *make_model(alone, problem_, settings, split.train), problem_.labels,
                   settings, split, whole_ ? settings.epochs : epochs_, history);
    } catch (const Diverged&) {
      return {};
    }
    return history;
  }

  /// The workers and their threads share out the trials.
  std::vector<History> try_points(const std::vector<Point>& points, const Split& split) const {
    std::vector<History> histories(points.size());
    worker_.pool().run(std::ssize(points), [&](std::int64_t i) {
      if (i % worker_.size() == worker_.rank()) histories[i] = try_point(points[i], split);
    });
    std::vector<TrialEpoch> own;
    for (std::size_t trial = 0; trial < points.size(); ++trial) {
      for (const Epoch& epoch : histories[trial].epochs) {
        own.push_back({.trial = trial, .epoch = epoch, .best = &epoch == &histories[trial].best()});
      }
      histories[trial] = {.train_rows = split.train.rows(),
                          .validation_rows = split.held_out.value().rows()};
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
