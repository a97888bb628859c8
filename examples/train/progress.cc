#include "examples/train/progress.h"

#include <fmt/format.h>

#include <cmath>

namespace gradsum::train {
namespace {

std::string duration(double seconds) {
  if (seconds < 100) return fmt::format("{:.1f} s", seconds);
  if (seconds < 6000) return fmt::format("{:.0f} min", seconds / 60);
  return fmt::format("{:.1f} h", seconds / 3600);
}

}  // namespace

std::string describe(Task task, const Quality& quality) {
  if (const auto& ranks = quality.ranks) {
    return fmt::format("recall@10 {:.4f}, NDCG@10 {:.4f} (most popular items: {:.4f}, {:.4f})",
                       ranks->recall, ranks->ndcg, ranks->popular_recall, ranks->popular_ndcg);
  }
  if (task == Task::ranking) return fmt::format("loss {:.4f}", quality.loss);
  if (task == Task::regression) return fmt::format("RMSE {:#.5g}", quality.loss);
  const std::string auc = quality.auc ? fmt::format("AUC {:.4f}, ", *quality.auc) : "";
  return fmt::format("{}log loss {:.4f}", auc, quality.loss);
}

std::string time_left(const SavedJob& job, const EarlyStopping& stopping, double epoch_s) {
  const std::int64_t allowed = job.epochs_max() - std::ssize(job.history.epochs);
  const bool early = job.history.validation_rows > 0 && stopping.epochs_left() < allowed;
  const std::int64_t epochs = early ? stopping.epochs_left() : allowed;
  if (epochs <= 0) return "";
  return fmt::format("{} left{}", duration(static_cast<double>(epochs) * epoch_s),
                     early ? " unless it improves" : "");
}

void Progress::begin_job() const {
  if (!shown_) return;
  const Schema& schema = result_.job.learnt.schema;
  const std::string& positive = result_.job.learnt.labels.positive.text;
  const bool named = !schema.label.empty() && schema.format != Format::criteo;
  const bool pair = schema.format == Format::ratings && !schema.features[0].empty() &&
                    !schema.features[1].empty();
  const History& judged = result_.job.judged();
  fmt::print(stderr, "{} {}{}{}{}: {} training, {} validation and {} test rows\n",
             to_string(schema.format), to_string(result_.task()),
             named ? " of " + quote(schema.label) : "",
             pair ? fmt::format(" by user {} and item {}", quote(schema.features[0]),
                                quote(schema.features[1]))
                  : "",
             positive.empty() ? "" : ", positive class " + quote(positive), judged.train_rows,
             judged.validation_rows, result_.test_rows);
  for (const std::string& notice : result_.notices) fmt::print(stderr, "{}\n", notice);
  if (result_.test_rows > 0 && !result_.test_has_labels) {
    fmt::print(stderr, "the test file has no label column, so it gets predictions only\n");
  }
}

void Progress::end_trial(std::string_view flags, const History& outcome) const {
  if (!shown_) return;
  if (outcome.epochs.empty()) return fmt::print(stderr, "trial {}: diverged\n", flags);
  fmt::print(stderr, "trial {}: validation {} after {} of {} passes\n", flags,
             describe(result_.task(), outcome.best().validation.value()), outcome.best_epoch,
             outcome.epochs.size());
}

void Progress::begin_training() {
  const SavedJob& job = result_.job;
  printed_at_s_ = job.history.current.seconds;
  if (!shown_) return;
  if (!job.chosen.empty()) fmt::print(stderr, "chose {}\n", job.chosen);
  const Settings& settings = job.settings;
  fmt::print(stderr, "workers {}, dim {}, batch {}, lr {:.3g}, l2 {:.3g}\n", result_.workers,
             settings.dim, settings.batch, settings.lr, settings.l2);
  if (job.rehearsal && !job.history.finished) {
    fmt::print(stderr,
               "training on all {} rows, for the {} epoch(s) that did best on the held-out ones\n",
               job.history.train_rows, job.epochs_max());
  }
}

void Progress::advance(const PartEpoch& current) {
  constexpr double interval_s = 3;
  if (!shown_ || current.seconds < printed_at_s_ + interval_s) return;
  printed_at_s_ = current.seconds;
  const History& history = result_.job.history;
  const auto done = static_cast<double>(current.rows);
  const auto rows = static_cast<double>(history.train_rows);
  fmt::print(stderr, "epoch {}  {:.0f}%  {:.0f} examples/s  {} left in this epoch\n",
             history.epochs.size() + 1, std::floor(100 * done / rows), done / current.seconds,
             duration(current.seconds * (rows - done) / done));
}

void Progress::end_epoch(const EarlyStopping& stopping) {
  printed_at_s_ = 0;
  if (!shown_) return;
  const History& history = result_.job.history;
  const Epoch& epoch = history.epochs.back();
  const std::string left = time_left(result_.job, stopping, epoch.seconds);
  fmt::print(stderr, "epoch {}  train {}{}  {:.0f} examples/s{}\n", history.epochs.size(),
             describe(result_.task(), {.loss = epoch.train_loss}),
             epoch.validation ? "  validation " + describe(result_.task(), *epoch.validation) : "",
             static_cast<double>(history.train_rows) / epoch.seconds,
             left.empty() ? "" : "  " + left);
}

}  // namespace gradsum::train
