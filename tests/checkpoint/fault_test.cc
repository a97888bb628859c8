#include "tests/checkpoint/memory_files.h"
#include "tests/checkpoint/support.h"

namespace gradsum::test {
namespace {

using Loss = MemoryFiles::Loss;
using testing::AnyOf;
using testing::HasSubstr;

/// Two checkpoints are on the disk, and a third, of step 3, is about to be saved.
struct Scene {
  Scene() : cluster(2, {.files = disk, .slice_bytes = 40'000}), model(cluster.worker()) {
    for (int step = 1; step <= 3; ++step) {
      model.train(1);
      values.push_back(model.values());
      if (step < 3) cluster.worker().save("/c");
    }
  }

  /// In the background, a step is made meanwhile. A later save is then of that step.
  void save(const SaveOptions& options, bool background) {
    if (!background) return cluster.worker().save("/c", options);
    const Saving saving = cluster.worker().save_async("/c", options);
    saving.done();
    model.train(1);
    values.push_back(model.values());
    saving.get();
  }

  /// The step of what loads from the disk after a crash, if all its values are right.
  std::string outcome(Loss loss, const std::string& folder = "/c") const {
    Cluster restarted(3, {.files = disk->after_crash(loss)});
    const Model loaded(restarted.worker());
    try {
      const std::int64_t step = restarted.worker().load(folder).step;
      return loaded.values() == values.at(step - 1) ? std::to_string(step) : "wrong values";
    } catch (const Error& error) {
      return error.what();
    }
  }

  std::shared_ptr<MemoryFiles> disk = std::make_shared<MemoryFiles>();
  Cluster cluster;
  Model model;
  std::vector<Floats> values;
};

constexpr std::array losses = {Loss::nothing, Loss::unsynced_bytes, Loss::unsynced_bytes_and_names};

/// The changes that an undisturbed save makes.
std::vector<std::string> actions_of(const SaveOptions& options, bool background) {
  Scene scene;
  std::vector<std::string> actions;
  scene.disk->before = [&](const std::string& action) { return actions.push_back(action), true; };
  scene.save(options, background);
  EXPECT_THAT(actions, testing::IsSupersetOf({"write", "sync", "rename", "remove"}));
  return actions;
}

/// It keeps the warnings that old checkpoints stay out of the log.
class Faults : public testing::TestWithParam<std::tuple<bool, bool>> {
 protected:
  const bool incremental = std::get<0>(GetParam());
  const bool background = std::get<1>(GetParam());

 private:
  void SetUp() override { testing::internal::CaptureStderr(); }
  void TearDown() override { testing::internal::GetCapturedStderr(); }
};
INSTANTIATE_TEST_SUITE_P(IncrementalAndInTheBackground, Faults,
                         testing::Combine(testing::Bool(), testing::Bool()));

TEST_P(Faults, ACrashAtAnyPointLeavesTheOldCheckpointOrTheNew) {
  Scene scene;
  scene.disk->before = [&](const std::string& /*action*/) {
    for (const Loss loss : losses) EXPECT_THAT(scene.outcome(loss), AnyOf("2", "3"));
    return true;
  };
  scene.save({.incremental = incremental, .keep = 1}, background);
  for (const Loss loss : losses) EXPECT_EQ(scene.outcome(loss), "3");
}

TEST_P(Faults, AFailureAtAnyPointLeavesAWholeCheckpointAndTheNextSaveWorks) {
  const SaveOptions options = {.incremental = incremental, .keep = 1};
  const std::size_t count = actions_of(options, background).size();
  for (std::size_t fault = 0; fault < 2 * count; ++fault) {
    SCOPED_TRACE(fault);
    Scene scene;
    // First once, and then for good, as a disk that stays full.
    scene.disk->before = [&, seen = std::size_t{0}](const std::string& /*action*/) mutable {
      const std::size_t index = seen++;
      if (fault < count ? index == fault : index >= fault - count) throw Error("no space left");
      return true;
    };
    const std::string error = error_of([&] { scene.save(options, background); });
    const bool saved = error == error_of([] {});
    EXPECT_THAT(error, HasSubstr(saved ? "" : "no space left"));
    for (const Loss loss : losses) EXPECT_THAT(scene.outcome(loss), AnyOf(saved ? "3" : "2", "3"));

    scene.disk->before = MemoryFiles().before;
    scene.cluster.worker().save("/c", options);
    EXPECT_EQ(scene.outcome(Loss::unsynced_bytes_and_names), background ? "4" : "3");
    EXPECT_THAT(scene.disk->list("/c"), testing::Each(testing::Not(HasSubstr("partial"))));
  }
}

TEST_P(Faults, AChangeThatIsSilentlyDroppedLeavesAWholeCheckpoint) {
  const SaveOptions options = {.incremental = incremental};
  const std::vector<std::string> actions = actions_of(options, background);
  for (std::size_t fault = 0; fault < actions.size(); ++fault) {
    SCOPED_TRACE(actions[fault] + " " + std::to_string(fault));
    Scene scene;
    scene.disk->before = [&, seen = std::size_t{0}](const std::string& /*action*/) mutable {
      return seen++ != fault;
    };
    error_of([&] { scene.save(options, background); });
    for (const Loss loss : losses) {
      const std::string outcome = scene.outcome(loss);
      if (outcome == "2" || outcome == "3") continue;
      // No program can see that a sync was not done. The load then names what the crash took.
      EXPECT_EQ(actions[fault], "sync");
      EXPECT_THAT(outcome, HasSubstr("checkpoint-000003/"));
      EXPECT_EQ(scene.outcome(loss, "/c/checkpoint-000002"), "2");
    }
  }
}

}  // namespace
}  // namespace gradsum::test
