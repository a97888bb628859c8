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
  if (task == Task::regression) return fmt::format("RMSE {:#.5g}", quality.loss);
  const std::string auc = quality.auc ? fmt::format("AUC {:.4f}, ", *quality.auc) : "";
  return fmt::format("{}log loss {:.4f}", auc, quality.loss);
}

std::string time_left(const Result& result, const EarlyStopping& stopping, double epoch_s) {
  const std::int64_t allowed = result.settings.epochs - std::ssize(result.history.epochs);
  const bool early = result.history.validation_rows > 0 && stopping.epochs_left() < allowed;
  const std::int64_t epochs = early ? stopping.epochs_left() : allowed;
  if (epochs <= 0) return "";
  return fmt::format("{} left{}", duration(static_cast<double>(epochs) * epoch_s),
                     early ? " unless it improves" : "");
}

void Progress::begin_job() const {
  if (!shown_) return;
  const Settings& settings = result_.settings;
  fmt::print(stderr, "{} {}{}{}: {} training, {} validation and {} test rows\n",
             to_string(result_.format), to_string(result_.task),
             result_.label.empty() ? "" : " of " + quote(result_.label),
             result_.positive.empty() ? "" : ", positive class " + quote(result_.positive),
             result_.history.train_rows, result_.history.validation_rows, result_.test_rows);
  for (const std::string& notice : result_.notices) fmt::print(stderr, "{}\n", notice);
  if (result_.test_rows > 0 && !result_.test_has_labels) {
    fmt::print(stderr, "the test file has no label column, so it gets predictions only\n");
  }
  fmt::print(stderr, "workers {}, dim {}, batch {}, lr {:.3g}, l2 {:.3g}\n", result_.workers,
             settings.dim, settings.batch, settings.lr, settings.l2);
}

void Progress::begin_epoch() {
  printed_at_s_ = result_.history.current.seconds;
  epoch_began_ = Clock::now() -
                 std::chrono::round<Clock::duration>(std::chrono::duration<double>(printed_at_s_));
}

double Progress::epoch_seconds() const {
  return std::chrono::duration<double>(Clock::now() - epoch_began_).count();
}

void Progress::advance(std::int64_t rows_done) {
  constexpr double interval_s = 3;
  const double seconds = epoch_seconds();
  if (!shown_ || seconds < printed_at_s_ + interval_s) return;
  printed_at_s_ = seconds;
  const auto done = static_cast<double>(rows_done);
  const auto rows = static_cast<double>(result_.history.train_rows);
  fmt::print(stderr, "epoch {}  {:.0f}%  {:.0f} examples/s  {} left in this epoch\n",
             result_.history.epochs.size() + 1, std::floor(100 * done / rows), done / seconds,
             duration(seconds * (rows - done) / done));
}

void Progress::end_epoch(const EarlyStopping& stopping) const {
  if (!shown_) return;
  const Epoch& epoch = result_.history.epochs.back();
  const std::string left = time_left(result_, stopping, epoch_seconds());
  fmt::print(stderr, "epoch {}  train {}{}  {:.0f} examples/s{}\n", result_.history.epochs.size(),
             describe(result_.task, {.loss = epoch.train_loss}),
             epoch.validation ? "  validation " + describe(result_.task, *epoch.validation) : "",
             static_cast<double>(result_.history.train_rows) / epoch.seconds,
             left.empty() ? "" : "  " + left);
}

}  // namespace gradsum::train
