#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "examples/train/early_stopping.h"
#include "examples/train/result.h"

namespace gradsum::train {

/// Such as "RMSE 0.8612" or "AUC 0.7512, log loss 0.4634".
std::string describe(Task task, const Quality& quality);

/// Such as "12 min left", for when the latest epoch of `job` took `epoch_s`. Where early stopping
/// decides, it is the time until the stop that is now due. Empty after the last epoch.
std::string time_left(const SavedJob& job, const EarlyStopping& stopping, double epoch_s);

/// Tells the user on stderr how a job is going. It borrows the result that the job is filling in.
class Progress {
 public:
  /// Only one worker of a job should be `shown`.
  Progress(const Result& result, bool shown) : result_(result), shown_(shown) {}

  void begin_job() const;
  /// `outcome` has no epochs if the trial diverged.
  void end_trial(std::string_view flags, const History& outcome) const;
  void begin_training();
  /// Prints a line every few seconds.
  void advance(const PartEpoch& current);
  /// After the epoch has been added to the result, and recorded by `stopping`.
  void end_epoch(const EarlyStopping& stopping);

 private:
  const Result& result_;
  bool shown_;
  double printed_at_s_ = 0;
};

}  // namespace gradsum::train
