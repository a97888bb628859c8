#include "examples/train/epochs.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <numeric>

#include "examples/train/data/feeder.h"
#include "examples/train/deepfm.h"
#include "examples/train/fm.h"
#include "examples/train/gpu_fm.h"
#include "examples/train/ranker.h"
#include "examples/train/ranking.h"

namespace gradsum::train {
namespace {

std::span<const float> require_bounded(std::span<const float> scores, const Settings& settings) {
  // Well below the size at which a gradient would overflow and the push be refused.
  constexpr float score_max = 1e12F;
  if (std::ranges::all_of(scores, [](float score) { return std::abs(score) < score_max; }))
    return scores;
  throw Diverged(settings);
}

Epoch train_epoch(Worker& worker, Model& model, Task task, const Settings& settings, Stream& rows,
                  History& history, const EpochEvents& events) {
  using Clock = std::chrono::steady_clock;
  PartEpoch& current = history.current;
  const auto began = Clock::now() - std::chrono::duration<double>(current.seconds);
  // This worker's losses and weights, which `current` does not have yet.
  std::array<double, 2> own{};
  const auto settle = [&] {
    const std::vector<double> all =
        worker.allreduce(Tensor::borrow(own.data(), {2})).to_vector<double>();
    current.loss_sum += all[0];
    current.weight_sum += all[1];
    own = {};
  };

  rows.start(hash_number(settings.seed, history.epochs.size() + 1));
  rows.skip(current.rows);
  Feeder feeder(rows, settings.batch, worker.pool().size());
  const auto read = [&](Batch& batch) {
    if (!feeder.next(batch)) return false;
    batch.drop_weightless();
    return true;
  };
  Batch batch;
  Batch next_batch;
  for (bool more = read(batch); more; std::swap(batch, next_batch)) {
    model.fetch(batch);
    more = read(next_batch);
    if (more && settings.prefetch) model.prefetch(next_batch);
    require_bounded(model.forward(batch), settings);
    own[0] += model.backward(batch);
    own[1] += std::accumulate(batch.weights.begin(), batch.weights.end(), 0.0);
    worker.step();
    current.rows += batch.job_rows;
    current.seconds = std::chrono::duration<double>(Clock::now() - began).count();
    if (events.stepped && current.rows < rows.rows() && events.stepped(current)) {
      settle();
      events.settled();
    }
  }
  settle();
  return {.train_loss = mean_loss(task, current.loss_sum, current.weight_sum),
          .seconds = current.seconds};
}

}  // namespace

Diverged::Diverged(const Settings& settings)
    : Error(fmt::format("training diverged; try an --lr below {:.3g}", settings.lr)) {}

Part validation_part(const Settings& settings, bool held_out) {
  return {.held_out_share = settings.validation,
          .held_out = held_out,
          .seed = hash_text(settings.seed, "validation")};
}

Stream own_rows(const Worker& worker, const Problem& problem, const Dataset& dataset,
                const Settings& settings, const Part& part) {
  return {dataset,
          *problem.parser,
          {.part = part,
           .window_bytes = settings.window_bytes,
           .rank = worker.rank(),
           .workers = worker.size()}};
}

std::unique_ptr<Model> make_model(Worker& worker, const Problem& problem, const Settings& settings,
                                  const std::optional<Stream>& rows) {
  if (problem.labels.task() == Task::ranking) {
    std::vector<Popularity> items;
    if (rows) items = count_items(worker, *rows);
    if (rows && items.empty()) throw Error("no row to train on has a weight above 0");
    return std::make_unique<Ranker>(worker, settings, items);
  }
  if (settings.model == ModelKind::deepfm)
    return std::make_unique<DeepFm>(worker, problem, settings);
  if (settings.device.is_cuda()) return std::make_unique<GpuFm>(worker, problem, settings);
  return std::make_unique<Fm>(worker, problem, settings);
}

void train_epochs(Worker& worker, Model& model, const Labels& labels, const Settings& settings,
                  Split split, std::int64_t epochs, History& history, const EpochEvents& events) {
  std::optional<Ranking> ranking;
  if (split.held_out && labels.task() == Task::ranking) {
    constexpr std::size_t users_max = 4000;
    ranking.emplace(worker, split.train, *split.held_out, users_max);
  }
  const auto validate = [&](Stream& rows) {
    if (ranking) return ranking->judge(model);
    Metrics metrics(labels.task());
    predict(worker, model, labels, settings, rows, [&](std::span<const Prediction> predictions) {
      for (const Prediction& one : predictions) metrics.add(one.value, one.label, one.weight);
    });
    return metrics.quality();
  };

  EarlyStopping stopping{.patience = settings.patience};
  for (const Epoch& epoch : history.epochs) {
    if (epoch.validation) stopping.record(epoch.validation->loss);
  }
  const auto over = [&] { return std::ssize(history.epochs) >= epochs || stopping.should_stop(); };
  while (!over()) {
    Epoch epoch = train_epoch(worker, model, labels.task(), settings, split.train, history, events);
    if (split.held_out) {
      epoch.validation = validate(*split.held_out);
      if (!epoch.validation) {
        throw Error(
            "the held-out rows cannot judge a model: they have no weight, or only repeat training "
            "rows; give a larger --validation, or 0");
      }
    }
    history.epochs.push_back(epoch);
    history.current = {};
    if (epoch.validation ? stopping.record(epoch.validation->loss) : over())
      history.best_epoch = std::ssize(history.epochs);
    if (events.ended_epoch) events.ended_epoch(stopping, over());
  }
}

void predict(Worker& worker, Model& model, const Labels& labels, const Settings& settings,
             Stream& rows, const std::function<void(std::span<const Prediction>)>& visit) {
  std::vector<Prediction> predictions;
  rows.start(std::nullopt);
  Feeder feeder(rows, std::max<std::int64_t>(settings.batch, 1024), worker.pool().size());
  for (Batch batch; feeder.next(batch);) {
    // Each worker fills in its own rows and leaves zeros elsewhere, so the sum gathers exactly.
    const Tensor own = Tensor::zeros({batch.job_rows, 3}, DType::float64);
    const std::span<const float> scores = require_bounded(model.score(batch), settings);
    for (std::size_t i = 0; i < scores.size(); ++i) {
      double* out = own.data<double>() + std::size_t{3} * batch.places[i];
      out[0] = labels.prediction(scores[i]);
      out[1] = batch.weights[i];
      out[2] = batch.labels[i];
    }
    const Tensor all = worker.allreduce(own);
    const auto* in = all.data<const double>();
    predictions.resize(static_cast<std::size_t>(batch.job_rows));
    for (Prediction& one : predictions) {
      one = {
          .value = static_cast<float>(in[0]), .weight = static_cast<float>(in[1]), .label = in[2]};
      in += 3;
    }
    visit(predictions);
  }
}

}  // namespace gradsum::train
