#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "ps/src/shard/shard.h"

namespace gradsum::ps {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Offered : public testing::Test {
 protected:
  /// The answers, such as "0 met" and "1 done".
  std::vector<std::string> send(int worker, Request request) {
    Shard::Outbox outbox;
    shard.handle({worker, 1, std::move(request)}, outbox);
    std::vector<std::string> answers;
    for (const auto& [peer, call, reply] : outbox) {
      const char* kind = std::holds_alternative<Met>(reply)    ? " met"
                         : std::holds_alternative<Done>(reply) ? " done"
                                                               : " refused";
      answers.push_back(std::to_string(peer) + kind);
    }
    return answers;
  }
  std::vector<std::string> offer(int worker, const char* purpose = "pull") {
    return send(worker, Offer{Meet{purpose}});
  }
  void expect_meeting() {
    EXPECT_THAT(offer(2), IsEmpty());
    EXPECT_THAT(offer(0), IsEmpty());
    EXPECT_THAT(offer(1), ElementsAre("0 met", "1 met", "2 met"));
  }

  Shard shard{{.workers = 3}};
};

TEST_F(Offered, AllWorkersMeetIfTheyOfferTheSameAndOtherwiseNoneDoes) {
  expect_meeting();
  offer(0);
  offer(1, "another");
  EXPECT_THAT(offer(2), ElementsAre("0 done", "1 done", "2 done"));
  expect_meeting();
}

TEST_F(Offered, NobodyWaitsForAWorkerThatStepsOrHasLeft) {
  offer(0);
  EXPECT_THAT(send(1, Step{}), ElementsAre("0 done"));
  EXPECT_THAT(offer(2), ElementsAre("2 done"));
  send(0, Step{});
  send(2, Step{});
  expect_meeting();
  offer(0);
  EXPECT_THAT(send(2, Leave{{.number = 1}}), ElementsAre("2 done", "0 done"));
  EXPECT_THAT(offer(1), ElementsAre("1 done"));
}

TEST_F(Offered, AfterAWithdrawalNobodyWaitsUntilAllHaveOfferedOrMet) {
  for (const bool by_round : {false, true}) {
    offer(0);
    EXPECT_THAT(send(0, Offer{}), ElementsAre("0 done"));
    EXPECT_THAT(offer(0), ElementsAre("0 done"));
    EXPECT_THAT(offer(1), ElementsAre("1 done"));
    if (by_round) {
      for (const int worker : {0, 1, 2}) send(worker, Meet{"barrier"});
    } else {
      EXPECT_THAT(offer(2), ElementsAre("2 done"));
    }
    expect_meeting();
  }
}

TEST_F(Offered, AWithdrawalThatCrossesTheAnswerChangesNothingAndASecondOfferIsRefused) {
  expect_meeting();
  EXPECT_THAT(send(0, Offer{}), IsEmpty());
  expect_meeting();
  offer(0);
  EXPECT_THAT(offer(0), ElementsAre("0 refused"));
}

}  // namespace
}  // namespace gradsum::ps
