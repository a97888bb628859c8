#include "examples/train/trials.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "examples/train/folds.h"
#include "examples/train/search.h"

namespace gradsum::train {
namespace {

/// Roughly the nanoseconds that one thread takes to train on a row.
double row_work(const Problem& problem, const Settings& settings) {
  const auto dim = static_cast<double>(settings.dim);
  const double step_work = 20'000 / static_cast<double>(settings.batch);
  if (problem.labels.task() == Task::ranking) return 5 * step_work + 1000 + 15 * dim;
  const double work = step_work + 100 + problem.learnt.features * (15 + dim);
  return settings.model == ModelKind::deepfm ? 1000 + 6 * work : work;
}

/// Seconds for a small file, and for a large one a share of the least that its training can take.
double work_allowed(const Problem& problem, const Settings& settings) {
  const auto rows = static_cast<double>(problem.train->rows());
  const double largeness = std::max(rows / 600'000, rows * problem.learnt.features / 20e6);
  const auto epochs = static_cast<double>(std::min(settings.epochs, settings.patience + 2));
  return std::max(24e9 * std::min({rows / 8000, 1.0, 2 - 2 * largeness}),
                  epochs * rows * row_work(problem, settings) / 5);
}

/// The share of a sample's features that occur just once. So many of further rows would be new.
double unseen_share(Worker& worker, const Problem& problem) {
  const double share =
      sample_share(*problem.train, std::min(25'000.0, 250'000 / problem.learnt.features));
  Stream rows(
      problem.train->gather(worker, [&](std::int64_t row) { return is_sampled(row, share); }),
      *problem.parser);
  rows.start(std::nullopt);
  Batch batch;
  rows.next(rows.rows()).parse(batch);
  std::unordered_map<std::int64_t, int> counts;
  for (const std::int64_t id : batch.ids) ++counts[id];
  const auto once =
      std::ranges::count_if(counts, [](const auto& each) { return each.second == 1; });
  return static_cast<double>(once) / static_cast<double>(batch.ids.size() + 1);
}

double two_digits(double value) { return std::stod(fmt::format("{:.2g}", value)); }

constexpr double failed_loss = std::numeric_limits<double>::infinity();

double loss_of(const History& history) {
  return history.epochs.empty() ? failed_loss : history.best().validation.value().loss;
}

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
    // A sample cannot show all the pairs that the whole file can teach. So where the features are
    // few enough for each to be well learnt, the search starts wide.
    if (!options.dim && unseen_share(worker, problem) < 0.02) first_.dim = 64;
    const double rows = std::clamp(work_allowed(problem, first_) / row_work(problem, first_) / 300,
                                   25'000.0, 200'000.0);
    share_ = sample_share(*problem.train, rows);
    const double epoch_work =
        share_ * static_cast<double>(problem.train->rows()) * row_work(problem, first_);
    epochs_ = std::min(first_.epochs,
                       static_cast<std::int64_t>(work_allowed(problem, first_) / epoch_work / 6));
  }

  bool affordable() const { return whole_ || epochs_ >= std::min<std::int64_t>(first_.epochs, 2); }

  Folds sample() const { return sample_folds(worker_, problem_, first_, whole_, share_); }

  Trial trial(const Point& point, const Folds& folds) const {
    return {.problem = problem_, .folds = folds, .settings = for_trial(point)};
  }

  void run(SavedJob& job, const Progress& progress) const {
    const Point high = {.dim = options_.dim ? 0 : static_cast<int>(wider().size()),
                        .lr = options_.lr ? 0 : 3,
                        .l2 = options_.l2 ? 0 : 3};
    const Point low = {
        .dim = options_.dim ? 0 : -1, .lr = options_.lr ? 0 : -3, .l2 = options_.l2 ? 0 : -4};
    if ((!whole_ && high == low) || !affordable()) return;
    const Folds folds = sample();
    if (folds.empty()) return;
    double train_rows = 0;
    double held_rows = 0;
    for (const Split& fold : folds) {
      train_rows += static_cast<double>(fold.train.rows());
      held_rows += static_cast<double>(fold.held_out.value().rows());
    }

    // A gain of less than about two nats over all held-out rows is within their noise. What holds
    // for a sample must be clearer still, to be trusted for the whole file.
    Search search(low, high, (whole_ ? 4 : 12) / held_rows);
    std::map<Point, History> outcomes;
    const auto work_of = [&](const Point& point, const History& like) {
      return train_rows * static_cast<double>(like.epochs.size()) *
             row_work(problem_, for_trial(point));
    };
    double work = 0;
    for (std::vector<Point> points; !(points = search.propose()).empty();) {
      double expected = work;
      std::vector<Trial> trials;
      for (const Point& point : points) {
        expected += work_of(point, outcomes[search.best()]);
        trials.push_back(trial(point, folds));
      }
      if (expected > work_allowed(problem_, for_job(search.best()))) break;
      const std::vector<History> histories = run_together(worker_, trials);
      std::map<Point, double> losses;
      for (std::size_t i = 0; i < points.size(); ++i) {
        const History& history = outcomes[points[i]] = histories[i];
        losses[points[i]] = loss_of(history);
        work += work_of(points[i], history);
        if (high != low) progress.end_trial(flags_of(for_job(points[i])), history);
      }
      search.record(losses);
    }
    job.settings = for_job(search.best());
    const std::string flags = flags_of(job.settings);
    job.chosen = flags + (flags.empty() || job.chosen.empty() ? "" : " ") + job.chosen;
    if (!whole_) return;
    if (outcomes[search.best()].epochs.empty()) throw Diverged(job.settings);
    job.rehearsal = outcomes[search.best()];
  }

 private:
  Settings at(const Point& point, double l2_scale) const {
    Settings settings = first_;
    if (point.dim != 0) settings.dim = point.dim < 0 ? first_.dim / 2 : wider().at(point.dim - 1);
    if (!options_.lr) settings.set_lr(two_digits(first_.lr * std::pow(2.2, point.lr)));
    settings.l2 =
        (options_.l2 ? first_.l2 : two_digits(first_.l2 * std::pow(l2_step(), point.l2))) *
        l2_scale;
    return settings;
  }

  std::vector<std::int64_t> wider() const {
    std::vector<std::int64_t> dims = {64, 128};
    std::erase(dims, first_.dim);
    return dims;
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
    if (whole_) return settings;
    settings.epochs = epochs_;
    settings.patience = 2;
    return settings;
  }

  std::string flags_of(const Settings& settings) const {
    std::string flags;
    if (!options_.dim) flags += fmt::format(" --dim {}", settings.dim);
    if (!options_.lr) flags += fmt::format(" --lr {}", settings.lr);
    if (!options_.l2) flags += fmt::format(" --l2 {}", settings.l2);
    return flags.empty() ? flags : flags.substr(1);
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

void try_codes(Worker& worker, const Options& options, Plan& plan) {
  if (plan.job.settings.validation == 0) return;
  std::optional<Problem> coded = with_codes(worker, plan.problem);
  if (!coded) return;
  // The user's width, rate and penalty play no part, so a run with the chosen ones decides alike.
  Options plain = options;
  plain.dim = std::nullopt;
  plain.lr = plain.l2 = std::nullopt;
  const std::array<Trials, 2> trials = {
      Trials(worker, plan.problem, plain, choose_settings(plain, plan.problem)),
      Trials(worker, *coded, plain, choose_settings(plain, *coded))};
  if (!trials[0].affordable() || !trials[1].affordable()) return;
  const std::array<Folds, 2> folds = {trials[0].sample(), trials[1].sample()};
  if (folds[0].empty() || folds[1].empty()) return;
  const std::vector<History> outcomes =
      run_together(worker, {trials[0].trial({}, folds[0]), trials[1].trial({}, folds[1])});
  // Amounts also serve numbers that training has not met, so they keep a tie.
  if (loss_of(outcomes[1]) >= loss_of(outcomes[0]) * 0.999) return;

  SavedJob& job = plan.job;
  job.chosen = "--categorical";
  for (const std::string& name :
       std::span(coded->learnt.schema.categorical).subspan(job.learnt.schema.categorical.size())) {
    job.chosen += " " + for_shell(name);
  }
  job.learnt = coded->learnt;
  job.settings = choose_settings(options, *coded);
  plan.problem = std::move(*coded);
}

void run_trials(Worker& worker, const Problem& problem, const Options& options, SavedJob& job,
                const Progress& progress) {
  if (job.settings.validation > 0)
    Trials(worker, problem, options, job.settings).run(job, progress);
}

}  // namespace gradsum::train
