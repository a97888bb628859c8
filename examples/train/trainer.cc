#include "examples/train/trainer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "examples/train/data/stream.h"
#include "examples/train/early_stopping.h"
#include "examples/train/progress.h"

namespace gradsum::train {
namespace {

class Trainer {
 public:
  Trainer(Worker& worker, Model& model, const Problem& problem, const SavedJob& job,
          Checkpoints* checkpoints)
      : worker_(worker),
        model_(model),
        problem_(problem),
        labels_(problem.labels),
        job_(job),
        settings_(job.settings),
        checkpoints_(checkpoints),
        stopping_{.patience = settings_.patience},
        result_{.format = problem.schema.format,
                .task = labels_.task(),
                .generated = job.generated,
                .label = problem.schema.label,
                .positive = labels_.positive(),
                .notices = problem.notices,
                .settings = settings_,
                .workers = worker.size(),
                .history = job.history,
                .test_rows = problem.test ? problem.test->rows() : 0,
                .test_has_labels = problem.test_has_labels},
        history_(result_.history),
        progress_(result_, worker.rank() == 0) {
    if (!history_.finished) divide_rows();
    for (const Epoch& epoch : history_.epochs) {
      if (epoch.validation) stopping_.record(epoch.validation->loss);
    }
    if (problem.test) test_.emplace(stream(*problem.test, {}));
    if (problem.test && worker.rank() == 0) result_.test_predictions.emplace();
  }

  Result run() && {
    progress_.begin_job();
    if (!history_.finished) check_test_rows();
    if (checkpoints_ != nullptr) {
      SavedJob job = job_;
      job.history = history_;
      checkpoints_->begin(std::move(job));
    }
    if (!history_.finished) train();
    if (checkpoints_ != nullptr) keep_test_predictions();
    return std::move(result_);
  }

 private:
  void divide_rows() {
    history_.train_rows = train_.emplace(stream(*problem_.train, validation_part(false))).rows();
    history_.validation_rows =
        validation_.emplace(stream(*problem_.train, validation_part(true))).rows();
    if (history_.train_rows == 0) throw Error("--validation leaves no rows to train on");
    if (settings_.validation > 0 && history_.validation_rows == 0) {
      throw Error(
          fmt::format("--validation {} holds out none of the {} rows; give a larger share, or 0 to "
                      "run every epoch",
                      settings_.validation, history_.train_rows));
    }
  }

  bool has_epochs_left() const {
    return std::ssize(history_.epochs) < settings_.epochs && !stopping_.should_stop();
  }

  void train() {
    while (has_epochs_left()) {
      const std::int64_t number = std::ssize(history_.epochs) + 1;
      Epoch epoch = train_epoch(number);
      if (history_.validation_rows > 0) epoch.validation = validate();
      history_.epochs.push_back(epoch);
      history_.current = {};
      const bool best =
          epoch.validation ? stopping_.record(epoch.validation->loss) : number == settings_.epochs;
      if (best) history_.best_epoch = number;
      if (checkpoints_ != nullptr) {
        if (best && epoch.validation) checkpoints_->save_best(history_);
        if (has_epochs_left()) checkpoints_->save(history_);
      } else if (best) {
        keep_test_predictions();
      }
      progress_.end_epoch(stopping_);
    }
    history_.finished = true;
    if (checkpoints_ != nullptr) checkpoints_->finish(history_);
  }

  Part validation_part(bool held_out) const {
    return {.held_out_share = settings_.validation,
            .held_out = held_out,
            .seed = hash_text(settings_.seed, "validation")};
  }

  Stream stream(const Dataset& dataset, const Part& part) const {
    return {dataset,
            *problem_.parser,
            {.part = part,
             .window_bytes = settings_.window_bytes,
             .rank = worker_.rank(),
             .workers = worker_.size()}};
  }

  std::int64_t scoring_rows() const {
    return static_cast<std::int64_t>(std::ceil(65536 / problem_.features));
  }

  /// Parses this worker's share, so that a malformed row costs no training.
  void check_test_rows() {
    if (!test_) return;
    test_->start(std::nullopt);
    for (std::int64_t done = 0; done < test_->rows();) {
      done += test_->next(scoring_rows(), batch_).rows;
    }
  }

  std::span<const float> score_batch() {
    // Well below the size at which a gradient would overflow and the push be refused.
    constexpr float score_max = 1e12F;
    const std::span<const float> scores = model_.forward(batch_);
    if (!std::all_of(scores.begin(), scores.end(),
                     [](float score) { return std::abs(score) < score_max; })) {
      throw Error(fmt::format("training diverged; try an --lr below {:.3g}", settings_.lr));
    }
    return scores;
  }

  /// Reads the next batch and starts its pulls.
  Share fetch(Stream& rows, std::int64_t count, Batch& batch) {
    const Share share = rows.next(count, batch);
    if (share.rows > 0) model_.fetch(batch);
    return share;
  }

  /// Returns the loss, summed over this worker's share.
  double train_batch() {
    const std::span<const float> scores = score_batch();
    double loss_sum = 0;
    for (std::size_t i = 0; i < scores.size(); ++i) {
      loss_sum += example_loss(labels_.task(), labels_.prediction(scores[i]), batch_.labels[i]);
    }
    model_.backward(batch_);
    worker_.step();
    return loss_sum;
  }

  Epoch train_epoch(std::int64_t number) {
    PartEpoch& current = history_.current;
    progress_.begin_epoch();
    train_->start(hash_number(settings_.seed, static_cast<std::uint64_t>(number)));
    train_->skip(current.rows);
    double own_loss = 0;
    // Being a collective, it also waits until every worker's steps are applied.
    const auto settle = [&] {
      current.loss_sum += *worker_.allreduce(Tensor::borrow(&own_loss, {1})).data<const double>();
      own_loss = 0;
      current.seconds = progress_.epoch_seconds();
    };
    for (std::int64_t rows = fetch(*train_, settings_.batch, batch_).rows; rows > 0;) {
      current.rows += rows;
      if (settings_.prefetch) rows = fetch(*train_, settings_.batch, next_batch_).rows;
      own_loss += train_batch();
      progress_.advance(current.rows);
      if (checkpoints_ != nullptr && checkpoints_->due() && current.rows < train_->rows()) {
        settle();
        checkpoints_->save(history_);
      }
      if (settings_.prefetch) {
        std::swap(batch_, next_batch_);
      } else {
        rows = fetch(*train_, settings_.batch, batch_).rows;
      }
    }
    settle();
    return {.train_loss = mean_loss(labels_.task(), current.loss_sum, train_->rows()),
            .seconds = current.seconds};
  }

  /// Shows every worker all predictions of `rows`, in the files' order, a batch at a time.
  void predict(Stream& rows, const std::function<void(std::span<const Prediction>)>& visit) {
    std::vector<Prediction> predictions;
    rows.start(std::nullopt);
    for (Share share; (share = fetch(rows, scoring_rows(), batch_)).rows > 0;) {
      // Each worker fills in its own rows and leaves zeros elsewhere, so the sum gathers exactly.
      const Tensor mine = Tensor::zeros({share.rows, 2}, DType::float64);
      double* out = mine.data<double>() + 2 * share.first;
      const std::span<const float> scores = score_batch();
      for (std::size_t i = 0; i < scores.size(); ++i) {
        out[2 * i] = labels_.prediction(scores[i]);
        out[2 * i + 1] = batch_.labels[i];
      }
      const Tensor all = worker_.allreduce(mine);
      const auto* in = all.data<const double>();
      predictions.resize(static_cast<std::size_t>(share.rows));
      for (std::size_t i = 0; i < predictions.size(); ++i) {
        predictions[i] = {.value = static_cast<float>(in[2 * i]), .label = in[2 * i + 1]};
      }
      visit(predictions);
    }
  }

  Quality validate() {
    Metrics metrics(labels_.task());
    predict(*validation_, [&](std::span<const Prediction> predictions) {
      for (const Prediction& one : predictions) metrics.add(one.value, one.label);
    });
    return metrics.quality();
  }

  void keep_test_predictions() {
    if (!test_) return;
    std::optional<PredictionStore>& store = result_.test_predictions;
    if (store) store->clear();
    predict(*test_, [&](std::span<const Prediction> predictions) {
      if (store) store->add(predictions);
    });
  }

  Worker& worker_;
  Model& model_;
  const Problem& problem_;
  const Labels& labels_;
  const SavedJob& job_;
  const Settings& settings_;
  Checkpoints* checkpoints_;
  // Both are absent if the model is finished.
  std::optional<Stream> train_;
  std::optional<Stream> validation_;
  std::optional<Stream> test_;
  EarlyStopping stopping_;
  Result result_;
  History& history_;
  Progress progress_;
  Batch batch_;
  Batch next_batch_;
};

}  // namespace

Result fit(Worker& worker, Model& model, const Problem& problem, const SavedJob& job,
           Checkpoints* checkpoints) {
  return Trainer(worker, model, problem, job, checkpoints).run();
}

}  // namespace gradsum::train
