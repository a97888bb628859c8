#include "examples/train/progress.h"

#include <gtest/gtest.h>

namespace gradsum::train {
namespace {

TEST(TimeLeft, RunsToTheNearerOfTheEarlyStopAndTheLastEpoch) {
  Result result{.settings = {.epochs = 100},
                .history = {.validation_rows = 10, .epochs = {{}, {}}}};
  EarlyStopping stopping{.patience = 4, .epochs_without_gain = 1};
  EXPECT_EQ(time_left(result, stopping, 2), "6.0 s left unless it improves");
  result.settings.epochs = 3;
  EXPECT_EQ(time_left(result, stopping, 2), "2.0 s left");
  stopping.epochs_without_gain = 4;
  EXPECT_EQ(time_left(result, stopping, 2), "");

  result.history.validation_rows = 0;
  result.settings.epochs = 12;
  EXPECT_EQ(time_left(result, {.patience = 4}, 60), "10 min left");
}

}  // namespace
}  // namespace gradsum::train
