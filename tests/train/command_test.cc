#include "tests/train/command.h"

#include <set>

#include "examples/train/data/planted.h"
#include "examples/train/metrics.h"

namespace gradsum::train {
namespace {

using testing::HasSubstr;

TEST_F(Command, LearnsAndReportsTheQualityOfItsPredictions) {
  const Json report = train_to_json(0, with_files({}));
  EXPECT_EQ(report["positive"], "sí");
  EXPECT_GT(report["test"]["auc"], 0.9);

  const std::vector<float> written = numbers(folder.read("out"));
  const Batch rows = batch_of(folder.read("test.csv"), {}, {.positive = "sí"});
  ASSERT_EQ(written.size(), rows.size());
  Metrics metrics(Task::classification);
  for (std::size_t i = 0; i < rows.size(); ++i) metrics.add(written[i], rows.labels[i]);
  EXPECT_EQ(report["test"]["log_loss"], metrics.quality().value().loss);

  // The bar above is out of reach without pairs.
  EXPECT_LT(train_to_json(0, with_files({"--dim", "0"}))["test"]["auc"], 0.9);
}

TEST_F(Command, ReportsCountersThatFitItsData) {
  const Words words = {"--train", train_path, "--positive", "sí",      "--validation",
                       "0",       "--epochs", "2",          "--batch", "100"};
  const Json counters = train_to_json(0, words)["counters"];
  const Batch rows = batch_of(folder.read("train.csv"), {}, {.positive = "sí"});
  EXPECT_EQ(counters["tables"][0]["name"], "fm");
  EXPECT_EQ(counters["tables"][0]["pushed_ids"], 2 * rows.ids.size());
  EXPECT_EQ(counters["shards"][0]["steps"], 40);
  EXPECT_EQ(counters["shards"][0]["tables"][0]["rows"],
            std::set(rows.ids.begin(), rows.ids.end()).size());
}

TEST_F(Command, TrainsASmallFileOnAllItsRowsWithTheFlagsThatItPrints) {
  const Json report = train_to_json(0, with_files({}));
  const std::string bytes = folder.read("out");
  ASSERT_LT(report["best_epoch"], report["epochs"].size());
  EXPECT_EQ(report["refit"].size(), report["best_epoch"]);
  std::istringstream text(report["chosen"].get<std::string>());
  Words chosen(std::istream_iterator<std::string>(text), {});
  ASSERT_EQ(chosen.size(), 6);
  EXPECT_EQ(predictions(0, chosen), bytes);
  chosen.insert(chosen.end(), {"--validation", "0", "--epochs", report["best_epoch"].dump()});
  EXPECT_EQ(predictions(0, chosen), bytes);

  folder.write("test.csv", table(40, 3));
  EXPECT_EQ(train_to_json(0, with_files({}))["validation"], report["validation"]);
}

TEST_F(Command, HandsBackTheBestEpochOfALargeFile) {
  folder.write("train.csv", table(large_rows, 1));
  const Json report = train_to_json(0, with_files(quick));
  const std::string stopped = folder.read("out");
  EXPECT_EQ(report["refit"], nullptr);
  ASSERT_LT(report["best_epoch"], report["epochs"].size());
  EXPECT_EQ(predictions(0, quick + Words{"--epochs", report["best_epoch"].dump()}), stopped);
}

TEST_F(Command, EveryOptimizerLearnsAtItsDefaultRate) {
  for (const char* name : {"sgd", "rowwise-adagrad", "adam", "ftrl"}) {
    for (const char* model : {"fm", "deepfm"}) {
      const Json report = train_to_json(0, with_files({"--optimizer", name, "--model", model,
                                                       "--epochs", "10", "--validation", "0"}));
      EXPECT_GT(report["test"]["auc"], 0.8) << name << ", " << model;
    }
  }
}

TEST_F(Command, SgdLearnsRatingsAtItsDefaultRate) {
  const Json planted =
      train_to_json(0, {"--optimizer", "sgd", "--epochs", "10", "--validation", "0"});
  EXPECT_LT(planted["test"]["rmse"], 1.5 * planted_noise);

  // Each of these few users is in a large part of every batch.
  std::string text;
  for (int i = 0; i < 5000; ++i) text += fmt::format("{},{},{}\n", i % 3, i % 7, i % 3 + i % 7);
  const Json dense = train_to_json(
      0, {"--train", folder.write("ratings", text), "--optimizer", "sgd", "--batch", "1024",
          "--epochs", "20", "--validation", "0", "--test", folder.path("ratings")});
  EXPECT_LT(dense["test"]["rmse"], 0.5);
}

TEST_F(Command, FindsAMalformedTestRowBeforeTraining) {
  // Below the top of the file, which is looked at in any case.
  folder.write("test.csv", table(3000, 2) + "c1,s1\n");
  const test::Outcome outcome = train(0, with_files({"--validation", "0"}));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr(":3002: expected 5 fields"));
  EXPECT_THAT(outcome.err, testing::Not(HasSubstr("epoch 1")));
}

TEST_F(Command, NamesTheLabelAndReadsLeadingZerosAsDecimal) {
  const test::Outcome outcome =
      train(0, with_files({"--epochs", "010", "--validation", "0", "--categorical", "noise"}));
  EXPECT_THAT(outcome.err, HasSubstr("classification of \"label\""));
  EXPECT_THAT(outcome.out, HasSubstr("epoch 10 of 10"));
}

TEST_F(Command, RefusesFlagsThatWouldDoNothing) {
  const test::Outcome none = train(0, with_files({"--validation", "1e-9"}));
  EXPECT_EQ(none.status, 1);
  EXPECT_THAT(none.err, HasSubstr("holds out none of the 2000 rows"));
  for (const std::string flag : {"--test", "--predictions"}) {
    const test::Outcome empty = train(0, {"--train", train_path, flag, ""});
    EXPECT_EQ(empty.status, 2);
    EXPECT_THAT(empty.err, HasSubstr(flag + ": expected a file name"));
  }
}

TEST_F(Command, RefusesFlagsThatDoNotGoTogether) {
  const std::vector<std::pair<Words, std::string>> cases = {
      {{"--resume"}, "--resume requires --checkpoint"},
      {{"--checkpoint", ""}, "--checkpoint: expected a file name"},
      {{"--consistency", "stale"}, "--consistency: expected consistency sync, async or stale:N"},
      {{"--interface", "lo"}, "--interface requires --transport tcp"},
      {{"--replicas", "2"}, "--replicas 2 requires --transport tcp or --connect"},
      {{"--cache-rows", "100"}, "--cache-rows requires --consistency stale:N"},
      {{"--cache-rows", "100", "--consistency", "stale:0"}, "with N of at least 1"},
      {{"--storage", "f16"}, "--storage: f16 not in"},
      {{"--timeline", ""}, "--timeline: expected a file name"},
      {{"--connect", "127.0.0.1:0", "--servers", "1"}, "excludes"},
      {{"--connect", "127.0.0.1:0", "--token-file", folder.path("absent")}, "cannot read a token"}};
  for (const auto& [words, message] : cases) {
    const test::Outcome outcome = train(0, words);
    EXPECT_EQ(outcome.status, 2) << message;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
}

TEST_F(Command, DeepFmLearnsWhatPairsCannot) {
  // No sum over single columns and pairs tells the parity of three.
  std::string parity = "a,b,c,label\n";
  for (int i = 0; i < 2000; ++i) {
    parity += fmt::format("a{},b{},c{},{}\n", i & 1, i & 2, i & 4,
                          (i + i / 2 + i / 4) % 2 == 0 ? "sí" : "no");
  }
  folder.write("train.csv", parity);
  folder.write("test.csv", parity);
  const auto loss = [&](const char* model) {
    return train_to_json(0, with_files({"--model", model, "--epochs", "20", "--validation",
                                        "0"}))["test"]["log_loss"];
  };
  EXPECT_GT(loss("fm"), 0.69);
  EXPECT_LT(loss("deepfm"), 0.1);
}

TEST_F(Command, SaysWhenTrainingDiverges) {
  const test::Outcome outcome = train(0, with_files({"--optimizer", "sgd", "--lr", "1000"}));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("training diverged"));
  EXPECT_FALSE(std::filesystem::exists(folder.path("out")));
}

TEST_F(Command, RefusesABadPredictionsPathBeforeTraining) {
  std::filesystem::create_symlink(test_path, folder.path("link"));
  for (const char* name : {"absent/out", "link", "train.csv", ""}) {
    const test::Outcome outcome =
        train(0, {"--train", train_path, "--test", test_path, "--predictions", folder.path(name)});
    EXPECT_EQ(outcome.status, 1) << name;
    EXPECT_THAT(outcome.err, testing::ContainsRegex("cannot write|would overwrite"));
    EXPECT_THAT(outcome.err, testing::Not(HasSubstr("epoch")));
  }
  EXPECT_EQ(folder.read("test.csv"), table(501, 2));
}

TEST_F(Command, RefusesATimelineThatIsAnotherOfItsFiles) {
  std::filesystem::create_symlink(test_path, folder.path("link"));
  for (const char* name : {"link", "train.csv", "./out"}) {
    const test::Outcome outcome =
        train(0, {"--train", train_path, "--test", test_path, "--predictions", folder.path("out"),
                  "--timeline", folder.path(name)});
    EXPECT_EQ(outcome.status, 2) << name;
    EXPECT_THAT(outcome.err, HasSubstr("--timeline: it would overwrite"));
  }
  EXPECT_EQ(folder.read("test.csv"), table(501, 2));
}

#ifdef GRADSUM_WITH_MPI

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

TEST_F(Command, ServersAndThreadsChangeNoByte) {
  const auto with = [&](int servers, const char* threads) {
    return predictions(
        2 + servers, {"--epochs", "2", "--servers", std::to_string(servers), "--threads", threads});
  };
  const std::string expected = with(0, "1");
  ASSERT_EQ(numbers(expected).size(), 501);
  for (const int servers : {1, 3}) EXPECT_EQ(with(servers, "1"), expected) << servers;
  for (const int servers : {0, 1, 3}) EXPECT_EQ(with(servers, "2"), expected) << servers;
}

TEST_F(Command, WhereDenseParametersLiveChangesNoByte) {
  for (const char* model : {"fm", "deepfm"}) {
    const auto with = [&](int servers, const char* dense, const char* threads) {
      return predictions(2 + servers,
                         {"--model", model, "--epochs", "2", "--validation", "0", "--dense", dense,
                          "--servers", std::to_string(servers), "--threads", threads});
    };
    const std::string expected = with(0, "server", "1");
    ASSERT_EQ(numbers(expected).size(), 501);
    EXPECT_EQ(with(3, "server", "2"), expected) << model;
    EXPECT_EQ(with(1, "allreduce", "1"), expected) << model;
  }
}

TEST_F(Command, LearnsUnderEveryConsistency) {
  for (const char* model : {"fm", "deepfm"}) {
    const auto auc = [&](const char* consistency) -> double {
      return train_to_json(
          3, with_files({"--model", model, "--epochs", "8", "--validation", "0", "--batch", "100",
                         "--servers", "1", "--consistency", consistency}))["test"]["auc"];
    };
    const double sync = auc("sync");
    EXPECT_NEAR(auc("stale:4"), sync, 0.02) << model;
    EXPECT_NEAR(auc("async"), sync, 0.02) << model;
  }
}

TEST_F(Command, DeepFmTakesEmptyShares) {
  folder.write("train.csv", table(200, 1));
  const Words words = {"--model",  "deepfm", "--dense", "allreduce",
                       "--epochs", "1",      "--batch", "2"};
  EXPECT_THAT(numbers(predictions(3, words)),
              testing::Pointwise(testing::FloatNear(1e-4F), numbers(predictions(0, words))));
}

TEST_F(Command, WorkersChangeOnlyTheRounding) {
  // A batch of 2 leaves one of 3 workers without rows.
  for (const char* batch : {"2", "50"}) {
    const Words words = {"--epochs", "1", "--batch", batch, "--dim", "8", "--l2", "0.001"};
    EXPECT_THAT(numbers(predictions(3, words)),
                testing::Pointwise(testing::FloatNear(1e-5F), numbers(predictions(0, words))));
  }
}

TEST_F(Command, EveryRankNamesAMalformedLine) {
  folder.write("test.csv", table(501, 2) + "c1,s1\n");
  const test::Outcome outcome = train(3, with_files({"--servers", "1"}));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(occurrences(outcome.err, test_path + ":503: expected 5 fields"), 3) << outcome.err;
}

TEST_F(Command, HelpAndUsageErrorsArePrintedOnce) {
  const test::Outcome help = train(3, {"--help"});
  EXPECT_EQ(help.status, 0);
  EXPECT_EQ(occurrences(help.out, "Usage:"), 1);
  const test::Outcome wrong = train(3, {"--lr", "nan"});
  EXPECT_EQ(wrong.status, 2);
  EXPECT_EQ(occurrences(wrong.err, "--lr: expected a number"), 1) << wrong.err;
}

TEST_F(Command, FindsThePlantedStructure) {
  const Json report = train_to_json(3, {"--servers", "1", "--epochs", "4"});
  EXPECT_EQ(report["generated"], true);
  EXPECT_GT(report["epochs"][0]["train_loss"], 3 * planted_noise);
  EXPECT_LT(report["test"]["rmse"], 1.5 * planted_noise);
}

struct Target {
  std::string folder;
  std::string extension;
  std::string metric;
  double bound;
};

class PublicData : public testing::Test {
 protected:
  void SetUp() override {
    if (root_ == nullptr || *root_ == '\0') GTEST_SKIP() << "GRADSUM_DATA_DIR is not set";
  }

  /// Returns the test file's metric.
  double expect_reached(const Target& target, Words words) const {
    for (const std::string name : {"train", "test"}) {
      words.push_back("--" + name);
      words.push_back(fmt::format("{}/{}/{}.{}", root_, target.folder, name, target.extension));
    }
    const double value = train_to_json(2, words)["test"][target.metric];
    EXPECT_TRUE(target.metric == "rmse" ? value <= target.bound : value >= target.bound)
        << target.folder << ": " << value;
    return value;
  }

  const Target criteo{"criteo", "tsv", "auc", 0.745};
  const Target movielens{"movielens-small", "csv", "rmse", 0.86};
  const std::vector<Target> others = {{"movietweetings", "dat", "rmse", 1.60},
                                      movielens,
                                      {"adult", "csv", "auc", 0.912},
                                      {"a9a", "txt", "auc", 0.90},
                                      {"libffm", "txt", "auc", 0}};

 private:
  const char* root_ = std::getenv("GRADSUM_DATA_DIR");
};

TEST_F(PublicData, DefaultsReachTheTargets) {
  expect_reached(criteo, {});
  for (const Target& target : others) expect_reached(target, {});
}

TEST_F(PublicData, DeepFmReachesTheCriteoTargetInBothDenseModes) {
  EXPECT_NEAR(expect_reached(criteo, {"--model", "deepfm"}),
              expect_reached(criteo, {"--model", "deepfm", "--dense", "allreduce"}), 0.002);
}

TEST_F(PublicData, DeepFmReachesARatingsTarget) {
  expect_reached(movielens, {"--model", "deepfm"});
}

#endif

}  // namespace
}  // namespace gradsum::train
