#include "examples/train/trainer.h"

#include <fmt/format.h>

#include <chrono>

#include "examples/train/checkpoints.h"
#include "examples/train/data/feeder.h"
#include "examples/train/epochs.h"
#include "examples/train/export.h"
#include "examples/train/names.h"
#include "examples/train/plan.h"
#include "examples/train/progress.h"
#include "examples/train/ranking.h"
#include "examples/train/trials.h"

namespace gradsum::train {
namespace {

double seconds_of(const std::function<void()>& work) {
  const auto began = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

class Trainer {
 public:
  Trainer(Worker& worker, const Options& options, Plan plan, Checkpoints* checkpoints,
          Export* exported)
      : worker_(worker),
        options_(options),
        problem_(std::move(plan.problem)),
        is_new_(plan.is_new),
        named_(plan.is_named),
        checkpoints_(checkpoints),
        export_(exported),
        result_{.job = std::move(plan.job),
                .notices = problem_.notices,
                .workers = worker.size(),
                .test_rows = problem_.test ? problem_.test->rows() : 0,
                .test_has_labels = problem_.test_has_labels},
        progress_(result_, worker.rank() == 0) {
    if (problem_.train) all_rows_ = own_rows(worker, problem_, *problem_.train, settings_);
    if (problem_.test) test_ = own_rows(worker, problem_, *problem_.test, settings_);
    if (problem_.test && worker.rank() == 0) result_.test_predictions.emplace();
  }

  Result run(const Device& device, const std::function<void()>& stepped) && {
    std::optional<Split> split;
    if (!history_.finished) split = divide_rows();
    progress_.begin_job();
    if (split) check_test_rows();
    if (is_new_ && options_.init_from.empty()) choose_by_trials();
    // Not before the trials, whose choice must not depend on these.
    job_.settings.set_for_run(options_, device);
    // Negatives come from the rows that the model is trained on in the end.
    const bool final_rows = job_.rehearsal || (is_new_ && is_rehearsed(problem_, settings_));
    model_ = make_model(worker_, problem_, settings_,
                        !split       ? std::nullopt
                        : final_rows ? all_rows_
                                     : split->train);
    if (is_new_ && !options_.init_from.empty()) go_on_from_model(split.value());
    if (split && job_.rehearsal) split = take_all_rows();
    progress_.begin_training();
    if (checkpoints_ != nullptr) checkpoints_->begin(job_);
    if (split) train(std::move(*split), stepped);
    if (checkpoints_ != nullptr) keep_outputs();
    if (export_ != nullptr) export_->publish();
    return std::move(result_);
  }

 private:
  Split divide_rows() {
    if (settings_.validation == 0 || job_.rehearsal) return take_all_rows();
    const auto part = [&](bool held_out) {
      return own_rows(worker_, problem_, *problem_.train, settings_,
                      validation_part(settings_, held_out));
    };
    Split split{.train = part(false), .held_out = part(true)};
    history_.train_rows = split.train.rows();
    history_.validation_rows = problem_.train->rows() - history_.train_rows;
    if (history_.train_rows == 0) throw Error("--validation leaves no rows to train on");
    if (history_.validation_rows == 0) {
      throw Error(
          fmt::format("--validation {} holds out none of the {} rows; give a larger share, or 0 to "
                      "run every epoch",
                      settings_.validation, history_.train_rows));
    }
    return split;
  }

  Split take_all_rows() {
    history_.train_rows = problem_.train->rows();
    history_.validation_rows = 0;
    return {.train = all_rows_.value()};
  }

  /// Parses this worker's share, so that a malformed row costs no training.
  void check_test_rows() {
    if (!test_) return;
    test_->start(std::nullopt);
    Feeder feeder(*test_, 1024, worker_.pool().size());
    for (Batch batch; feeder.next(batch);) {
    }
  }

  void choose_by_trials() {
    result_.trial_seconds =
        seconds_of([&] { run_trials(worker_, problem_, options_, job_, progress_); });
    note_settings(settings_, job_.flags);
  }

  void go_on_from_model(const Split& split) {
    const auto load = [&] {
      worker_.load(options_.init_from);
      for (const Table& table : model_->tables()) table.set_lr(settings_.lr);
      for (const Parameter& parameter : model_->parameters()) parameter.set_lr(settings_.dense_lr);
    };
    if (is_rehearsed(problem_, settings_)) {
      load();
      History& rehearsal = job_.rehearsal.emplace(history_);
      train_epochs(worker_, *model_, problem_.labels, settings_, split, settings_.epochs,
                   rehearsal);
    }
    load();
  }

  void train(Split split, const std::function<void()>& observer) {
    const auto stepped = [&](const PartEpoch& current) {
      if (observer) observer();

      progress_.advance(current);
      return checkpoints_ != nullptr && checkpoints_->due();
    };
    const auto ended_epoch = [&](const EarlyStopping& stopping, bool last) {
      const bool best = history_.best_epoch == std::ssize(history_.epochs);
      if (checkpoints_ != nullptr) {
        if (best && history_.validation_rows > 0) checkpoints_->save_best(job_);
        if (!last) checkpoints_->save(job_);
      } else if (best) {
        keep_outputs();
      }
      progress_.end_epoch(stopping);
    };
    train_epochs(worker_, *model_, problem_.labels, settings_, std::move(split), job_.epochs_max(),
                 history_,
                 {.stepped = stepped,
                  .settled = [&] { checkpoints_->save(job_); },
                  .ended_epoch = ended_epoch});
    history_.finished = true;
    if (checkpoints_ == nullptr) return;
    checkpoints_->load_best(history_);
    name_features();
    checkpoints_->finish(job_);
  }

  void name_features() {
    // Otherwise every feature has a row from the first epoch on.
    const bool rows_vary = settings_.min_count > 1 || settings_.evict_after_steps;
    if (!problem_.train || (named_ && (!rows_vary || checkpoints_ != nullptr))) return;
    store_names(worker_, problem_, settings_, rows_vary ? model_.get() : nullptr);
    named_ = true;
  }

  void keep_outputs() {
    if (test_) score_test_rows(*test_);
    if (options_.export_folder.empty()) return;
    name_features();
    const Table names = names_table(worker_, settings_);
    if (export_ != nullptr) export_->draft(*model_, names, job_);
  }

  void score_test_rows(Stream& rows) {
    std::optional<PredictionStore>& store = result_.test_predictions;
    if (store) store->clear();
    const bool ranking = result_.task() == Task::ranking;
    Metrics metrics(result_.task());
    predict(worker_, *model_, problem_.labels, settings_, rows,
            [&](std::span<const Prediction> predictions) {
              if (!store) return;
              store->add(predictions);
              if (!problem_.test_has_labels || ranking) return;
              for (const Prediction& one : predictions)
                metrics.add(one.value, one.label, one.weight);
            });
    result_.test = metrics.quality();
    if (store && problem_.test_has_labels && !ranking && !result_.test)
      fmt::print(stderr, "every test row has a weight of 0, so there is no test metric\n");
    if (!ranking || !all_rows_) return;
    constexpr std::size_t users_max = 50'000;
    if (!test_ranking_) test_ranking_.emplace(worker_, *all_rows_, rows, users_max);
    result_.test = test_ranking_->judge(*model_);
  }

  Worker& worker_;
  const Options& options_;
  Problem problem_;
  bool is_new_;
  bool named_;
  Checkpoints* checkpoints_;
  /// Only worker 0 has one.
  Export* export_;
  Result result_;
  SavedJob& job_ = result_.job;
  const Settings& settings_ = job_.settings;
  History& history_ = job_.history;
  Progress progress_;
  std::optional<Stream> all_rows_;
  std::optional<Stream> test_;
  std::optional<Ranking> test_ranking_;
  std::unique_ptr<Model> model_;
};

}  // namespace

Result run_job(Worker& worker, const Options& options, const std::function<void()>& stepped) {
  const Device device = options.device == Processor::cuda ? worker.cuda() : Device();
  std::optional<Export> exported;
  if (worker.rank() == 0 && !options.export_folder.empty()) exported.emplace(options.export_folder);
  std::optional<Checkpoints> checkpoints;
  if (!options.checkpoint.empty())
    checkpoints.emplace(worker, options.checkpoint, options.checkpoint_steps);
  Plan plan = make_plan(worker, options, checkpoints ? checkpoints->find() : std::nullopt);
  const double codes_s = seconds_of([&] {
    if (plan.is_new && options.init_from.empty()) try_codes(worker, options, plan);
  });
  Result result = Trainer(worker, options, std::move(plan), checkpoints ? &*checkpoints : nullptr,
                          exported ? &*exported : nullptr)
                      .run(device, stepped);
  result.trial_seconds += codes_s;
  if (worker.rank() == 0 && options.json) result.counters = worker.counters();
  return result;
}

}  // namespace gradsum::train
