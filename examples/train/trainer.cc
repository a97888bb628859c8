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
  Trainer(Worker& worker, Model& model, const Problem& problem, const Settings& settings)
      : worker_(worker),
        model_(model),
        problem_(problem),
        labels_(problem.labels),
        settings_(settings),
        train_(stream(*problem.train, validation_part(false))),
        validation_(stream(*problem.train, validation_part(true))),
        stopping_{.patience = settings.patience},
        result_{.format = problem.format,
                .task = labels_.task(),
                .label = problem.label,
                .positive = labels_.positive(),
                .notices = problem.notices,
                .settings = settings,
                .workers = worker.size(),
                .train_rows = train_.rows(),
                .validation_rows = validation_.rows(),
                .test_rows = problem.test ? problem.test->rows() : 0,
                .test_has_labels = problem.test_has_labels},
        progress_(result_, worker.rank() == 0) {
    if (train_.rows() == 0) throw Error("--validation leaves no rows to train on");
    if (settings.validation > 0 && validation_.rows() == 0) {
      throw Error(
          fmt::format("--validation {} holds out none of the {} rows; give a larger share, or 0 to "
                      "run every epoch",
                      settings.validation, train_.rows()));
    }
    if (problem.test) test_.emplace(stream(*problem.test, {}));
    if (problem.test && worker.rank() == 0) result_.test_predictions.emplace();
  }

  Result run() && {
    progress_.begin_job();
    check_test_rows();
    for (std::int64_t number = 1; number <= settings_.epochs && !stopping_.should_stop();
         ++number) {
      Epoch epoch = train_epoch(number);
      if (validation_.rows() > 0) epoch.validation = validate();
      result_.epochs.push_back(epoch);
      if (epoch.validation ? stopping_.record(epoch.validation->loss)
                           : number == settings_.epochs) {
        result_.best_epoch = number;
        keep_test_predictions();
      }
      progress_.end_epoch(stopping_);
    }
    return std::move(result_);
  }

 private:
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

  Epoch train_epoch(std::int64_t number) {
    progress_.begin_epoch();
    train_.start(hash_number(settings_.seed, static_cast<std::uint64_t>(number)));
    double loss_sum = 0;
    for (std::int64_t done = 0; done < train_.rows();) {
      done += train_.next(settings_.batch, batch_).rows;
      const std::span<const float> scores = score_batch();
      for (std::size_t i = 0; i < scores.size(); ++i) {
        loss_sum += example_loss(labels_.task(), labels_.prediction(scores[i]), batch_.labels[i]);
      }
      model_.backward(batch_);
      worker_.step();
      progress_.advance(done);
    }
    loss_sum = *worker_.allreduce(Tensor::borrow(&loss_sum, {1})).data<const double>();
    return {.train_loss = mean_loss(labels_.task(), loss_sum, train_.rows()),
            .seconds = progress_.epoch_seconds()};
  }

  /// Shows every worker all predictions of `rows`, in the files' order, a batch at a time.
  void predict(Stream& rows, const std::function<void(std::span<const Prediction>)>& visit) {
    std::vector<Prediction> predictions;
    rows.start(std::nullopt);
    for (Share share; (share = rows.next(scoring_rows(), batch_)).rows > 0;) {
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
    predict(validation_, [&](std::span<const Prediction> predictions) {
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
  const Settings& settings_;
  Stream train_;
  Stream validation_;
  std::optional<Stream> test_;
  EarlyStopping stopping_;
  Result result_;
  Progress progress_;
  Batch batch_;
};

}  // namespace

Result fit(Worker& worker, Model& model, const Problem& problem, const Settings& settings) {
  return Trainer(worker, model, problem, settings).run();
}

}  // namespace gradsum::train
