#include "ps/src/client/client.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace gradsum::ps {
namespace {

using namespace std::chrono_literals;

struct ClientTest : testing::Test {
  std::shared_ptr<const Call> start(std::size_t bytes = 0) {
    return client.start("step", {{.peer = 0, .body = Step{}}, {.peer = 1, .body = Step{}}}, bytes,
                        outbox);
  }
  void answer(int shard, const Call& call, Reply reply) {
    client.handle({shard, call.number, std::move(reply)}, outbox);
  }

  Client client{{{"server 0", "server 1"}, 3000ms, 100'000}};
  Client::Outbox outbox;
};

TEST_F(ClientTest, ACallEndsWhenEachShardHasAnsweredOnce) {
  const auto call = start();
  answer(1, *call, Done{});
  answer(1, *call, Done{});
  EXPECT_FALSE(call->done());
  answer(0, *call, Done{});
  EXPECT_TRUE(call->done());
  client.tick(*call, 1h, outbox);
  EXPECT_FALSE(client.failure());
}

TEST_F(ClientTest, TheTimeoutNamesTheWorkersThatTheShardsWaitFor) {
  const auto call = start();
  outbox.clear();
  client.tick(*call, 1999ms, outbox);
  EXPECT_TRUE(outbox.empty());
  client.tick(*call, 2000ms, outbox);
  ASSERT_EQ(outbox.size(), 2U);
  answer(0, *call, Waiting{Array(std::vector{4, 2})});
  answer(1, *call, Waiting{Array(std::vector{2})});
  client.tick(*call, 2999ms, outbox);
  EXPECT_FALSE(client.failure());
  client.tick(*call, 3000ms, outbox);
  EXPECT_EQ(client.failure(), "step: waited 3000 ms for workers 2, 4");
  EXPECT_TRUE(std::holds_alternative<Abort>(outbox.back().body));
}

TEST_F(ClientTest, AWorkerThatWasFrozenPastTheTimeoutStillWaitsForItsProbe) {
  const auto call = start();
  client.tick(*call, 60'000ms, outbox);
  client.tick(*call, 60'999ms, outbox);
  EXPECT_FALSE(client.failure());
  client.tick(*call, 61'000ms, outbox);
  EXPECT_TRUE(client.failure());
}

TEST_F(ClientTest, ASilentServerIsNamedRatherThanTheWorkersItHoldsUp) {
  const auto call = start();
  client.tick(*call, 2000ms, outbox);
  answer(0, *call, Waiting{Array(std::vector{2})});
  client.tick(*call, 3000ms, outbox);
  EXPECT_EQ(client.failure(), "step: waited 3000 ms for server 1");
}

TEST_F(ClientTest, AFullQueueMakesTheNextCallWaitForTheOldest) {
  EXPECT_EQ(client.blocker(1'000'000), nullptr);
  const auto first = start(60'000);
  const auto second = start(30'000);
  EXPECT_EQ(client.blocker(10'000), nullptr);
  EXPECT_EQ(client.blocker(10'001), first);
  answer(0, *first, Done{});
  answer(1, *first, Done{});
  EXPECT_EQ(client.blocker(70'000), nullptr);
}

}  // namespace
}  // namespace gradsum::ps
