// What servers save by themselves when a job has ended. python/tests has the same on real
// processes.

#include "ps/src/standalone/final_save.h"

#include "tests/checkpoint/memory_files.h"
#include "tests/checkpoint/support.h"

namespace gradsum::test {
namespace {

using namespace std::chrono_literals;
using Ending = ps::FinalSave::Outcome::State;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

/// A job of three shards whose servers save at its end.
class FinalSaves : public testing::Test {
 protected:
  /// Runs the final saves of `shards` side by side, on a clock of its own.
  std::vector<Ending> finish(Cluster& job, const std::vector<int>& shards = {0, 1, 2}) {
    std::deque<ps::FinalSave> saves;
    for (const int shard : shards)
      saves.emplace_back(job.shard(shard), ps::FinalSave::Options{.folder = "/c", .idle_max = 5s});
    std::vector<std::optional<ps::FinalSave::Outcome>> outcomes(saves.size());
    for (ps::FinalSave::Time now(1h); now.time_since_epoch() < 1h + 1min; now += 100ms) {
      for (std::size_t i = 0; i < saves.size(); ++i) {
        if (!outcomes[i]) outcomes[i] = saves[i].advance(now);
      }
    }
    std::vector<Ending> endings;
    for (const auto& outcome : outcomes) {
      endings.push_back(outcome.value().state);
      log += outcome.value().sentence;
    }
    return endings;
  }

  /// Has the worker die just before its next but `count` requests.
  static void die_after(Cluster& job, int count) {
    job.delivers = [count](const auto& /*request*/) mutable { return count-- > 0; };
  }

  std::shared_ptr<MemoryFiles> disk = std::make_shared<MemoryFiles>();
  ps::ShardOptions options = {.files = disk, .saves_at_end = true};
  std::string log;
};

TEST_F(FinalSaves, AWorkerThatDiesAtAnyMessageOfAStepLeavesOneWholeStep) {
  // Three stages and three commits. The step counts from the first commit on.
  for (int messages = 0; messages < 6; ++messages) {
    SCOPED_TRACE(messages);
    Cluster job(3, options);
    const Model model(job.worker(), false);
    model.train(2);
    die_after(job, messages);
    EXPECT_EQ(error_of([&] { model.train(1); }), "killed");
    EXPECT_THAT(finish(job), Each(Ending::whole));

    Cluster next(2, {.files = disk->after_crash(MemoryFiles::Loss::unsynced_bytes_and_names)});
    const Model loaded(next.worker(), false);
    const int step = messages > 3 ? 3 : 2;
    EXPECT_EQ(next.worker().load("/c").step, step);
    Worker serial = local();
    const Model expected(serial, false);
    expected.train(step + 1);
    loaded.train(1);
    EXPECT_EQ(loaded.values(), expected.values());
    EXPECT_THAT(disk->list("/c"), Each(testing::Not(HasSubstr("partial"))));
  }
}

TEST_F(FinalSaves, AWorkerThatDiesAtAnyMessageOfASaveOrLoadLosesNothing) {
  bool died = true;
  for (int messages = 0; died; ++messages) {
    SCOPED_TRACE(messages);
    options.files = disk = std::make_shared<MemoryFiles>();
    Cluster job(3, options);
    const Model model(job.worker(), false);
    model.train(2);
    const Floats values = model.values();
    die_after(job, messages);
    died = error_of([&] {
             job.worker().save("/c");
             job.worker().load("/c");
             job.worker().table(counter());
           }) == "killed";
    EXPECT_THAT(finish(job), Each(testing::AnyOf(Ending::whole, Ending::needless)));
    EXPECT_THAT(disk->list("/c"), testing::SizeIs(1));
    Cluster next(1, {.files = disk});
    const Model loaded(next.worker(), false);
    next.worker().load("/c");
    EXPECT_EQ(loaded.values(), values);
  }
}

TEST_F(FinalSaves, ATableThatOnlySomeShardsHaveIsLeftOut) {
  Cluster job(3, options);
  Model(job.worker(), false).train(1);
  die_after(job, 2);
  EXPECT_EQ(error_of([&] { job.worker().table(counter()); }), "killed");
  EXPECT_THAT(finish(job), Each(Ending::whole));
  Cluster next(1, {.files = disk});
  next.worker().load("/c");
  EXPECT_THAT(next.worker().counters().tables, testing::SizeIs(8));
}

TEST_F(FinalSaves, AnAssignThatReachedOnlySomeShardsIsMarked) {
  Cluster job(3, options);
  const Table table = job.worker().table(counter());
  job.worker().step();
  // Three reservations, and then one of three pieces.
  die_after(job, 4);
  EXPECT_EQ(error_of([&] { table.assign({0, 1, 2}, {1, 1, 1}); }), "killed");
  EXPECT_THAT(finish(job), Each(Ending::partial));
  EXPECT_THAT(log, HasSubstr("the rest of an assign"));
}

TEST_F(FinalSaves, WhatLacksTheWorkersPartNeitherHidesNorOutlastsAWholeCheckpoint) {
  Cluster job(3, options);
  const Model model(job.worker());
  model.train(10);
  job.worker().save("/c", {.metadata = "ten"});
  model.train(2);
  EXPECT_THAT(finish(job), Each(Ending::partial));

  Cluster reader(1, {.files = disk});
  EXPECT_EQ(reader.worker().load("/c/checkpoint-000002").lacks,
            "the metadata and the replicated parameter \"copied\"");
  Cluster next(2, {.files = disk});
  const Model resumed(next.worker());
  EXPECT_EQ(next.worker().load("/c").metadata, "ten");
  resumed.train(1);
  next.worker().save("/c");
  EXPECT_THAT(disk->list("/c"), testing::SizeIs(3));
  resumed.train(1);
  next.worker().save("/c");
  EXPECT_THAT(disk->list("/c"), ElementsAre("checkpoint-000003", "checkpoint-000004"));
}

TEST_F(FinalSaves, NoJobHidesAModelWithRowsThatItNeverTrainedOrHasSavedElsewhere) {
  Cluster trained(1, {.files = disk});
  Model(trained.worker()).train(5);
  trained.worker().save("/c");

  Cluster filling(3, options);
  filling.worker().table(counter()).assign({1}, {1});
  EXPECT_THAT(finish(filling), Each(Ending::partial));
  Cluster experiment(3, options);
  Model(experiment.worker(), false).train(1);
  experiment.worker().save("/elsewhere");
  EXPECT_THAT(finish(experiment), Each(Ending::needless));
  EXPECT_EQ(Cluster(1, {.files = disk}).worker().load("/c").step, 5);
}

TEST_F(FinalSaves, PushesThatFollowTheLastSaveAndNoStepDoNotOutrankIt) {
  Cluster job(3, options);
  const Table table = job.worker().table(counter());
  job.worker().step();
  table.push({1}, {1});
  job.worker().save("/c");
  job.worker().close();
  EXPECT_THAT(finish(job), Each(Ending::needless));
}

TEST_F(FinalSaves, OneThatComesAfterTheJobHasGoneOnElsewhereDoesNotHideThat) {
  for (const int later_step : {4, 9}) {
    options.files = disk = std::make_shared<MemoryFiles>();
    Cluster frozen(3, options);
    const Model model(frozen.worker(), false);
    model.train(2);
    frozen.worker().save("/c");
    model.train(3);
    EXPECT_THAT(finish(frozen, {0, 1}), Each(Ending::stranded));

    Cluster requeued(1, {.files = disk});
    const Model resumed(requeued.worker(), false);
    requeued.worker().load("/c");
    resumed.train(later_step - 2);
    requeued.worker().save("/c");
    // The parts stay until the new job has come as far.
    EXPECT_THAT(finish(frozen, {2}),
                ElementsAre(later_step < 5 ? Ending::whole : Ending::stranded));
    EXPECT_THAT(finish(frozen), Each(Ending::whole));
    EXPECT_EQ(Cluster(1, {.files = disk}).worker().load("/c").step, std::max(later_step, 5));
  }
}

TEST_F(FinalSaves, AShardThatComesLateCompletesWhatTheOthersHaveLeft) {
  Cluster job(3, options);
  Model(job.worker(), false).train(2);
  EXPECT_THAT(finish(job, {0, 2}), Each(Ending::stranded));
  EXPECT_THAT(log, HasSubstr("no server has brought shard 1"));

  Cluster rival(1, {.files = disk});
  EXPECT_FALSE(rival.worker().find_checkpoint("/c").has_value());
  rival.worker().save("/c");
  EXPECT_THAT(finish(job, {1}), ElementsAre(Ending::whole));
  EXPECT_EQ(Cluster(1, {.files = disk}).worker().load("/c").step, 2);
}

TEST_F(FinalSaves, ADraftThatAnotherSaveHasOvertakenGoesWithTheLastShardToLeave) {
  std::deque<ps::FinalDraft> drafts;
  for (const int shard : {0, 1})
    drafts.emplace_back(*disk, "/c", 7, shard, 0).post({.shard = shard});
  drafts[0].add_part(1,
                     [&](const std::string& part) { disk->create(part + "/shard-0.safetensors"); });
  drafts[0].leave();
  EXPECT_THAT(disk->list("/c"), testing::SizeIs(1));
  drafts[1].leave();
  EXPECT_THAT(disk->list("/c"), testing::IsEmpty());
}

TEST_F(FinalSaves, ADiskThatFailsAtAnyPointLosesNoRowOnceItWorksAgain) {
  bool failed = true;
  for (int fault = 0; failed; ++fault) {
    SCOPED_TRACE(fault);
    options.files = disk = std::make_shared<MemoryFiles>();
    Cluster job(1, options);
    job.worker().table(counter()).assign({1}, {5});
    job.worker().step();
    int left = fault;
    disk->before = [&](const std::string& /*action*/) {
      if (left-- == 0) throw Error("no space left");
      return true;
    };
    ps::FinalSave save(job.shard(0), {.folder = "/c", .idle_max = 5s});
    std::optional<ps::FinalSave::Outcome> outcome;
    for (int tries = 0; tries < 10 && !outcome; ++tries) {
      error_of([&] { outcome = save.advance(ps::FinalSave::Time(1h)); });
    }
    failed = left < 0;
    disk->before = MemoryFiles().before;
    EXPECT_EQ(outcome.value().state, Ending::whole);
    Cluster next(1, {.files = disk});
    next.worker().load("/c");
    EXPECT_THAT(rows(next.worker().table(counter()), {1}), ElementsAre(5));
  }
}

}  // namespace
}  // namespace gradsum::test
