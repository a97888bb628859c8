#include "examples/train/progress.h"

#include <gtest/gtest.h>

namespace gradsum::train {
namespace {

TEST(TimeLeft, RunsToTheNearerOfTheEarlyStopAndTheLastEpoch) {
  SavedJob job{.settings = {.epochs = 100}, .history = {.validation_rows = 10, .epochs = {{}, {}}}};
  EarlyStopping stopping{.patience = 4, .epochs_without_gain = 1};
  EXPECT_EQ(time_left(job, stopping, 2), "6.0 s left unless it improves");
  job.settings.epochs = 3;
  EXPECT_EQ(time_left(job, stopping, 2), "2.0 s left");
  stopping.epochs_without_gain = 4;
  EXPECT_EQ(time_left(job, stopping, 2), "");

  job.history.validation_rows = 0;
  job.settings.epochs = 12;
  EXPECT_EQ(time_left(job, {.patience = 4}, 60), "10 min left");
}

}  // namespace
}  // namespace gradsum::train
