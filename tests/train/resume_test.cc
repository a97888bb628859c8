#include "examples/train/trainer.h"
#include "tests/train/command.h"

namespace gradsum::train {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Not;

class Resume : public Command {
 protected:
  /// Leaves the checkpoints of a `quick` job that saved every 7 steps, and failed once it had made
  /// more than `steps`.
  void stop_after(std::int64_t steps, const std::string& path) const {
    Worker worker = local({.threads = 1});
    const Options options{.train = {train_path},
                          .labels = {.positive = "sí"},
                          .dim = 8,
                          .batch = 1000,
                          .lr = 0.2,
                          .l2 = 0,
                          .window_mib = window_mib,
                          .checkpoint = path,
                          .checkpoint_steps = 7};
    const auto fail = [&] {
      if (worker.steps() > steps) throw std::out_of_range("stopped");
    };
    EXPECT_THROW(run_job(worker, options, fail), std::out_of_range);
  }

  static std::int64_t epoch_steps(const Json& report) {
    return (report["rows"]["train"].get<std::int64_t>() + 999) / 1000;
  }

  void expect_refused(const Words& words, const std::string& message) const {
    const test::Outcome outcome = train(0, words);
    EXPECT_EQ(outcome.status, 1) << message;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }

  std::int64_t window_mib = 64;
  std::string saved = folder.path("saved");
  Words resume = {"--checkpoint", saved, "--resume"};
  Words score = resume + Words{"--test", test_path, "--predictions", folder.path("scored")};
};

TEST_F(Resume, RefusesAFolderThatItCouldNotGoOnSavingTo) {
  stop_after(0, saved);
  EXPECT_THAT(train(0, with_files({"--checkpoint", saved + "/checkpoint-000001", "--resume"})).err,
              HasSubstr("the folder that holds this checkpoint"));
  EXPECT_THAT(train(0, with_files({"--checkpoint", "./", "--connect", "127.0.0.1:0"})).err,
              HasSubstr("name a subfolder"));
}

TEST_F(Resume, KeepsItsPlaceAndItsCountOfEpochsWithoutAGain) {
  folder.write("train.csv", table(large_rows, 1));
  window_mib = 2;
  const Json expected = train_to_json(0, with_files(quick + Words{"--window", "2"}));
  const std::string bytes = folder.read("out");
  const std::int64_t best = expected["best_epoch"];
  const std::int64_t epoch = epoch_steps(expected);
  ASSERT_GT(std::ssize(expected["epochs"]), best + 2);
  for (const std::int64_t steps : {std::int64_t{0}, epoch - 2, 2 * epoch, (best + 2) * epoch + 9}) {
    fs::remove_all(saved);
    stop_after(steps, saved);
    const Json report = train_to_json(0, with_files(resume));
    EXPECT_EQ(folder.read("out"), bytes) << steps;
    ASSERT_EQ(report["epochs"].size(), expected["epochs"].size()) << steps;
    for (std::size_t i = 0; i < report["epochs"].size(); ++i) {
      EXPECT_NEAR(report["epochs"][i]["train_loss"], expected["epochs"][i]["train_loss"], 1e-12);
    }
  }
}

TEST_F(Resume, GoesOnFromTheBestEpochIfOnlyThatWasSaved) {
  folder.write("train.csv", table(large_rows, 1));
  const Json expected = train_to_json(0, with_files(quick));
  const std::string bytes = folder.read("out");
  const std::int64_t best = expected["best_epoch"];
  ASSERT_GT(best, 1);
  stop_after(best * epoch_steps(expected) - 2, saved);
  stop_after(best * epoch_steps(expected), folder.path("later"));
  fs::remove_all(saved + "/best");
  expect_refused(with_files(resume), "/best is missing");

  fs::rename(folder.path("later/best"), saved + "/best");
  EXPECT_THAT(train(0, with_files(resume)).err,
              HasSubstr(fmt::format("after {} epoch(s) and 0 rows", best)));
  EXPECT_EQ(folder.read("out"), bytes);
}

TEST_F(Resume, AFinishedModelOfAnyFormatScoresWithoutItsTrainingFiles) {
  const std::string latin = "caf\xE9 %41";
  std::string ratings;
  std::string libsvm;
  std::string csv = latin + ";price;label\n";
  for (int i = 0; i < 300; ++i) {
    ratings += fmt::format("{},{},{}\n", i % 13, i % 7, 0.1 + i % 5);
    libsvm += fmt::format("{} 1:{} {}:0.3 {}:1e3\n", i % 2, i / 7.0, 2 + i % 9, 20 + i % 11);
    csv += fmt::format("c{};{},{};{}\n", i % 3, i % 17, i % 7, i % 3 == 0 ? latin : "tea");
  }
  for (const std::string& text : {ratings, libsvm, csv}) {
    fs::remove_all(saved);
    const Words words = {"--train",       folder.write("train.csv", text),
                         "--model",       "deepfm",
                         "--test",        folder.write("test.csv", text),
                         "--epochs",      "3",
                         "--dim",         "4",
                         "--lr",          "0.1",
                         "--l2",          "0.01",
                         "--predictions", folder.path("out")};
    const Json expected = train_to_json(0, words);
    const std::string bytes = folder.read("out");
    EXPECT_THAT(train(0, words + resume).err, HasSubstr("starting from the beginning"));
    fs::remove(train_path);
    fs::remove_all(saved + "/best");
    const Json report = train_to_json(0, score);
    EXPECT_EQ(folder.read("scored"), bytes);
    for (const char* key : {"settings", "rows", "validation", "test", "positive"}) {
      EXPECT_EQ(report[key], expected[key]) << key;
    }
  }
}

TEST_F(Resume, AFinishedCheckpointIsTheBestEpochAndNotTheLast) {
  folder.write("train.csv", table(large_rows, 1));
  const std::string bytes = predictions(0, quick);
  const Json report = train_to_json(0, with_files(quick + Words{"--checkpoint", saved}));
  ASSERT_LT(report["best_epoch"], report["epochs"].size());
  EXPECT_EQ(local().load(saved).step, report["best_epoch"].get<int>() * epoch_steps(report));
  EXPECT_THAT(train(0, score).err, Not(HasSubstr("epoch 1")));
  EXPECT_EQ(folder.read("scored"), bytes);
}

TEST_F(Resume, RefusesWhatWouldSpoilACheckpointAndKeepsIt) {
  for (const Words& words : {score, resume})
    expect_refused(words, "holds no checkpoint, and there is no --train");
  EXPECT_FALSE(fs::exists(saved));
  stop_after(2, saved);
  expect_refused(with_files({"--checkpoint", saved}), "give --resume");
  expect_refused(with_files(resume + Words{"--dim", "4"}), R"(with --dim "8", not with "4")");
  expect_refused(with_files(resume + Words{"--ignore", "noise"}), "was made without --ignore");
  expect_refused(score, "has not finished, so it needs its --train files");

  std::string changed = folder.read("train.csv");
  changed[changed.rfind(",n") + 1] = 'm';
  expect_refused(resume + Words{"--train", folder.write("changed.csv", changed)},
                 "is not that of the checkpoint");
  EXPECT_EQ(predictions(0, resume + Words{"--dim", "8"}), predictions(0, quick));
}

TEST_F(Resume, KeepsHowRowsAreStoredAndLetsTheWireChange) {
  train_to_json(0, with_files({"--checkpoint", saved, "--epochs", "2", "--min-count", "3",
                               "--evict-after", "50", "--storage", "bf16"}));
  const Json settings = train_to_json(0, score)["settings"];
  EXPECT_EQ(folder.read("scored"), folder.read("out"));
  EXPECT_EQ(settings["min_count"], 3);
  EXPECT_EQ(settings["evict_after"], 50);
  EXPECT_EQ(settings["storage"], "bf16");
  expect_refused(score + Words{"--min-count", "1"}, R"(with --min-count "3", not with "1")");
  expect_refused(score + Words{"--evict-after", "5"}, R"(with --evict-after "50", not with "5")");
  expect_refused(score + Words{"--storage", "f32"}, R"(with --storage "bf16", not with "f32")");
  const Words other = {"--wire", "f16", "--consistency", "stale:2", "--cache-rows", "10"};
  EXPECT_EQ(train_to_json(0, score + other)["settings"]["wire"], "f16");
}

TEST_F(Resume, RefusesTheStateOfAnotherProgramOrALaterVersion) {
  for (const auto& [metadata, message] : std::map<std::string, std::string>{
           {"epoch 3", "was not made by gradsum-train"},
           {R"({"program": "gradsum-train", "version": 4})", "has version 4"},
           {R"({"program": "gradsum-train", "version": 1})", "is damaged"}}) {
    local().save(saved, {.metadata = metadata});
    expect_refused(score, message);
  }
}

TEST_F(Resume, AFolderThatCannotBeWrittenCostsNoTraining) {
  const test::Outcome outcome = train(0, with_files({"--checkpoint", train_path + "/saved"}));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr(train_path));
  EXPECT_THAT(outcome.err, Not(HasSubstr("epoch 1")));
}

// gradsum-train 0.1 made these checkpoints, and the predictions of undisturbed runs. Never make
// them again: they stand for those that users hold.
TEST_F(Resume, ReadsTheCheckpointsOfVersionOne) {
  fs::copy(GRADSUM_TRAIN_TESTS "/version1", folder.path("old"), fs::copy_options::recursive);
  const auto expect_predictions = [&](const std::string& name, const Words& words) {
    const test::Outcome outcome =
        train(0, words + Words{"--checkpoint", folder.path("old/" + name), "--resume",
                               "--predictions", folder.path(name)});
    EXPECT_THAT(outcome.err, Not(HasSubstr("epoch 1 ")));
    const std::vector<float> expected = numbers(folder.read("old/" + name + ".txt"));
    ASSERT_EQ(expected.size(), 20);
    // Another processor may round differently.
    EXPECT_THAT(numbers(folder.read(name)), testing::Pointwise(testing::FloatNear(1e-4F), expected))
        << outcome.err;
  };
  expect_predictions("killed-fm", {"--train", folder.path("old/train.csv"), "--test",
                                   folder.path("old/test.csv")});
  expect_predictions("finished-deepfm", {"--test", folder.path("old/test.svm")});
  const Words old = {"--checkpoint", folder.path("old/finished-deepfm"), "--resume"};
  train_to_json(0, old + Words{"--min-count", "1", "--storage", "f32"});
  expect_refused(old + Words{"--min-count", "2"}, R"(with --min-count "1", not with "2")");
}

#ifdef GRADSUM_WITH_MPI

class Killed : public Resume {
 protected:
  /// For each variant, two workers are killed beside one server and resumed beside none or two.
  void expect_same_bytes(const Words& model, const std::vector<Words>& variants) {
    const Words words = with_files(
        model + Words{"--epochs", "5", "--batch", "64", "--lr", "0.05", "--dim", "8", "--l2", "0"});
    const Json report = train_to_json(2, words);
    const std::string expected = folder.read("out");
    double seconds = 0;
    for (const Json& epoch : report["refit"]) seconds += epoch["seconds"].get<double>();

    for (const Words& variant : variants) {
      const Words saving = words + variant + resume + Words{"--checkpoint-steps", "20"};
      kill(saving + Words{"--servers", "1"}, seconds * random_.unit());
      const int servers = 2 * (runs_++ % 2);
      train_to_json(2 + servers, saving + Words{"--servers", std::to_string(servers)});
      EXPECT_EQ(folder.read("out"), expected) << testing::PrintToString(variant);
    }
  }

 private:
  /// Tries again sooner if the job was through by then.
  void kill(const Words& words, double delay_s) const {
    for (int attempt = 0; attempt < 8; ++attempt, delay_s /= 4) {
      fs::remove_all(saved);
      fs::remove(folder.path("out"));
      const Words killer = {GRADSUM_TRAIN_TESTS "/kill_later.sh", saved + "/checkpoint-000001",
                            fmt::format("{:.4f}", delay_s), GRADSUM_TRAIN};
      const test::Outcome outcome = test::run_mpi(3, killer + words);
      const std::optional<Checkpoint> left = local().find_checkpoint(saved);
      ASSERT_TRUE(left) << outcome.err;
      if (!from_metadata(left->metadata, saved).history.finished) return;
    }
    FAIL() << "the job always finished first";
  }

  Random random_{5};
  int runs_ = 0;
};

TEST_F(Killed, FmResumesOnOtherServersToTheSameBytes) {
  expect_same_bytes({},
                    {{}, {"--dense", "allreduce"}, {"--transport", "tcp", "--interface", "lo"}});
}

TEST_F(Killed, DeepFmResumesOnOtherServersToTheSameBytes) {
  expect_same_bytes({"--model", "deepfm"}, {{}, {"--dense", "allreduce"}});
}

TEST_F(Resume, OtherWorkersChangeOnlyTheRounding) {
  const std::vector<float> expected = numbers(predictions(0, quick));
  stop_after(2, saved);
  EXPECT_THAT(numbers(predictions(2, resume + Words{"--dense", "allreduce"})),
              testing::Pointwise(testing::FloatNear(1e-4F), expected));
}

#endif

}  // namespace
}  // namespace gradsum::train
