#include "ps/src/shard/shard.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "tests/ps/slow_storage.h"

namespace gradsum::ps {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

Step push(std::vector<std::int64_t> ids, std::vector<float> gradients, std::uint64_t number = 0) {
  return {
      number,
      {{.pushed = true, .ids = Array(std::move(ids)), .gradients = Array(std::move(gradients))}}};
}

/// A shard with one table of 10 rows of width 1.
struct Harness {
  explicit Harness(int workers, MakeStorage storage = make_memory_storage)
      : shard({.workers = workers, .make_storage = std::move(storage)}) {
    const TableOptions table = {.name = "t", .dim = 1, .rows = 10, .optimizer = Sgd{.lr = 1}};
    for (int worker = 0; worker < workers; ++worker) send(worker, Declare{.declaration = table});
  }

  Shard::Outbox send(int worker, Request request) {
    Shard::Outbox outbox;
    shard.handle({worker, 1, std::move(request)}, outbox);
    return outbox;
  }
  std::string refusal(int worker, Request request) {
    return std::get<Refused>(send(worker, std::move(request)).at(0).body).reason;
  }
  float row(std::int64_t id, int worker = 0) {
    const Shard::Outbox outbox = send(worker, Pull{0, Array(std::vector{id})});
    return std::get<Rows>(outbox.at(0).body).values.data()[0];
  }

  Shard shard;
};

TEST(Shard, EveryArrivalOrderGivesTheSumInRankOrder) {
  // (1e8 + 1) - 1e8 is 0 in float32, and (1e8 - 1e8) + 1 is 1.
  for (const auto& [gradients, expected] : {std::pair{std::array{1e8F, 1.0F, -1e8F}, 0.0F},
                                            std::pair{std::array{1e8F, -1e8F, 1.0F}, -1.0F}}) {
    std::array order = {0, 1, 2};
    do {
      Harness harness(3);
      for (const int worker : order) harness.send(worker, push({5}, {gradients[worker]}));
      EXPECT_EQ(harness.row(5), expected);
    } while (std::ranges::next_permutation(order).found);
  }
}

TEST(Shard, APullSeesNothingOfAStepThatSomeWorkerHasNotEnded) {
  Harness harness(2);
  EXPECT_TRUE(harness.send(0, push({5}, {1})).empty());
  EXPECT_EQ(harness.row(5, 1), 0);
  EXPECT_EQ(harness.send(1, push({5}, {2})).size(), 2U);
  EXPECT_EQ(harness.row(5, 1), -3);
}

TEST(Shard, AWorkerThatLeavesReleasesTheOthers) {
  Harness harness(2);
  harness.send(0, push({5}, {1}));
  EXPECT_EQ(harness.send(1, Leave{}).size(), 2U);
  EXPECT_EQ(harness.row(5), -1);
  EXPECT_FALSE(harness.shard.finished());
  harness.send(0, Leave{{.number = 1}});
  EXPECT_TRUE(harness.shard.finished());
}

TEST(Shard, AProbeListsWhoIsMissing) {
  Harness harness(4);
  harness.send(0, Step{});
  harness.send(2, Leave{});
  const Array<int> missing = std::get<Waiting>(harness.send(0, Probe{}).at(0).body).workers;
  EXPECT_THAT(std::vector(missing.span().begin(), missing.span().end()), ElementsAre(1, 3));
}

// A probe has the number of the call that waits, so a refusal would pass for that call's answer.
TEST(Shard, AWorkerMayProbeWhileTheAnswerToItsLeaveIsHeldBack) {
  Harness harness(2);
  harness.send(0, Leave{});
  EXPECT_TRUE(std::holds_alternative<Waiting>(harness.send(0, Probe{}).at(0).body));
}

TEST(Shard, SenselessRequestsAreRefusedAndChangeNothing) {
  Harness harness(1);
  EXPECT_THAT(harness.refusal(0, push({3, 10}, {1, 1})), HasSubstr("id 10"));
  EXPECT_THAT(harness.refusal(0, push({3}, {1, 1})), HasSubstr("got 2 values"));
  EXPECT_THAT(harness.refusal(0, push({3}, {1}, 7)), HasSubstr("got 7"));
  EXPECT_THAT(harness.refusal(0, Step{0, {{.table = 1}}}), HasSubstr("not declared"));
  EXPECT_THAT(harness.refusal(0, Step{0, {{}, {}}}), HasSubstr("out of order"));
  EXPECT_THAT(harness.refusal(0, Step{0, {{.lr = -1}}}), HasSubstr("lr"));
  EXPECT_THAT(harness.refusal(0, Pull{0, Array(std::vector<std::int64_t>{-1})}),
              HasSubstr("id -1"));
  EXPECT_THAT(harness.refusal(1, Leave{}), HasSubstr("not in the job"));
  EXPECT_EQ(harness.row(3), 0);
  harness.send(0, push({3}, {1}));
  EXPECT_EQ(harness.row(3), -1);
}

TEST(Shard, ItHoldsNoMoreStepsThanTheSlackAndAllMustHaveTheSame) {
  Harness harness(2);
  const auto stale = [](std::uint64_t number) { return Step{number, {}, {.slack = 1}}; };
  EXPECT_TRUE(harness.send(0, stale(0)).empty());
  EXPECT_TRUE(harness.send(0, stale(1)).empty());
  EXPECT_THAT(harness.refusal(0, stale(2)), HasSubstr("already waiting"));
  EXPECT_THAT(harness.refusal(1, Step{}), AllOf(HasSubstr("stale:1"), HasSubstr("has sync")));
  EXPECT_EQ(harness.send(1, Leave{stale(0)}).size(), 3U);
}

TEST(Shard, AMeetingMayFollowStepsThatAreNotApplied) {
  Harness harness(2);
  const Step stale = {0, {}, {.slack = 1}};
  harness.send(0, stale);
  EXPECT_TRUE(harness.send(0, Meet{"sum"}).empty());
  EXPECT_EQ(harness.send(1, stale).size(), 2U);
  const Met met = std::get<Met>(harness.send(1, Meet{"sum", 7}).at(0).body);
  EXPECT_THAT(std::vector(met.counts.span().begin(), met.counts.span().end()), ElementsAre(0, 7));
}

TEST(Shard, APullOfFarRowsIsAnsweredWhenTheyComeOrBeforeTheyChange) {
  bool come = false;
  Harness harness(1, SlowStorage::maker([&] { return [&](bool wait) { return wait || come; }; }));
  const Pull pull = {0, Array(std::vector<std::int64_t>{5})};
  const auto value_in = [](const Shard::Outbox& outbox) {
    return std::get<Rows>(outbox.at(0).body).values.data()[0];
  };
  EXPECT_TRUE(harness.send(0, pull).empty());
  EXPECT_EQ(value_in(harness.send(0, push({5}, {1}))), 0);

  Shard::Outbox outbox = harness.send(0, pull);
  harness.shard.finish_pulls(false, outbox);
  EXPECT_TRUE(outbox.empty());
  come = true;
  harness.shard.finish_pulls(false, outbox);
  EXPECT_EQ(value_in(outbox), -1);
}

TEST(Shard, ABatchOrAnEarlyGradientThatItDoesNotHaveIsRefused) {
  Harness harness(1);
  EXPECT_THAT(harness.refusal(0, Pull{.batch = {3, 0, 1}, .since = 0}), HasSubstr("batch 3"));
  Step step = push({}, {1});
  step.updates[0].batch = {3, 0, 1};
  EXPECT_THAT(harness.refusal(0, step), HasSubstr("batch 3"));
  EXPECT_THAT(harness.refusal(0, Step{0, {{.pushed = true, .sent_early = true}}}),
              HasSubstr("has come early"));

  // One that its step does not name counts neither then nor later.
  EXPECT_TRUE(harness.send(0, Push{push({5}, {1}).updates[0]}).empty());
  harness.send(0, Step{});
  EXPECT_THAT(harness.refusal(0, Step{1, {{.pushed = true, .sent_early = true}}}),
              HasSubstr("has come early"));
  EXPECT_EQ(harness.row(5), 0);
}

TEST(Shard, WorkersThatWaitForEachOtherFailAtOnce) {
  Harness harness(2);
  harness.send(0, Step{});
  harness.send(1, Meet{"broadcast"});
  EXPECT_THAT(harness.shard.failure().value_or(""),
              AllOf(HasSubstr("worker 0 called step"), HasSubstr("worker 1 called broadcast")));
}

}  // namespace
}  // namespace gradsum::ps
