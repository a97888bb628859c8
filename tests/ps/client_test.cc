#include "ps/src/client/client.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace gradsum::ps {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::Ge;
using testing::HasSubstr;
using testing::Le;
using testing::Optional;

struct ClientTest : testing::Test {
  std::shared_ptr<const Call> start(std::size_t bytes = 0) {
    return client.start("step", {{.peer = 0, .body = Step{}}, {.peer = 1, .body = Step{}}}, bytes,
                        outbox);
  }
  void answer(int shard, const Call& call, Reply reply) {
    client.handle({shard, call.number, std::move(reply)}, outbox);
  }

  /// Waits for `call` up to `end`, or until the job fails, and returns the time then. Each probe
  /// gets what `report` says for its shard, if anything.
  std::chrono::milliseconds wait(const Call& call, std::chrono::milliseconds end,
                                 const std::function<std::optional<Waiting>(int shard)>& report) {
    for (; now < end && !client.failure(); now += 10ms) {
      outbox.clear();
      client.tick(call, now, outbox);
      for (const Envelope<Request>& request : Client::Outbox(outbox)) {
        if (!std::holds_alternative<Probe>(request.body)) continue;
        if (std::optional<Waiting> waiting = report(request.peer))
          answer(request.peer, call, *waiting);
      }
    }
    return now;
  }

  /// For a worker that sends a message every 100 ms up to `silent_from`.
  Waiting waiting_for(int worker, std::chrono::milliseconds silent_from) const {
    return {Array(std::vector{worker}), Array(std::vector<std::uint64_t>{static_cast<std::uint64_t>(
                                            std::min(now, silent_from) / 100ms)})};
  }

  std::chrono::milliseconds now{};
  std::vector<std::string> notices;
  Client client{{.shard_names = {"server 0", "server 1"},
                 .timeout = 3000ms,
                 .queue_bytes_max = 100'000,
                 .log = [this](const std::string& line) { notices.push_back(line); },
                 .late_timeout = 60s}};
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

TEST_F(ClientTest, WorkersThatNeverCameAreNamedAtTheTimeout) {
  const auto call = start();
  const Waiting absent = {Array(std::vector{4, 2}), Array(std::vector<std::uint64_t>{0, 0})};
  EXPECT_THAT(wait(*call, 1h, [&](int /*shard*/) { return std::optional(absent); }),
              AllOf(Ge(3000ms), Le(3020ms)));
  EXPECT_EQ(client.failure(),
            "step: waited 3000 ms for workers 2, 4, from which server 0 has never heard");
  EXPECT_TRUE(std::holds_alternative<Abort>(outbox.back().body));
  EXPECT_THAT(notices, testing::IsEmpty());
}

TEST_F(ClientTest, ALateWorkerGetsOneNoticeAndTheLateTimeout) {
  const auto call = start();
  EXPECT_THAT(wait(*call, 1h, [&](int /*shard*/) { return waiting_for(2, 1h); }),
              AllOf(Ge(60s), Le(60'020ms)));
  EXPECT_THAT(notices, ElementsAre(HasSubstr("still waiting after 3000 ms for worker 2")));
  EXPECT_THAT(client.failure(),
              Optional(HasSubstr("waited 60000 ms for worker 2, alive but late")));
}

TEST_F(ClientTest, AWorkerThatFreezesDuringALongWaitIsNamedWithinTheTimeout) {
  const auto call = start();
  EXPECT_THAT(wait(*call, 1h, [&](int /*shard*/) { return waiting_for(2, 20s); }),
              AllOf(Ge(22s), Le(23'020ms)));
  EXPECT_THAT(client.failure(),
              Optional(HasSubstr("worker 2, from which server 0 has heard nothing")));
}

TEST_F(ClientTest, AWorkerThatWasFrozenItselfBlamesNobodyForThatTime) {
  const auto call = start();
  const auto report = [&](int /*shard*/) { return waiting_for(2, 2h); };
  wait(*call, 1s, report);
  now += 1h;
  wait(*call, now + 10s, report);
  EXPECT_EQ(client.failure(), std::nullopt);
}

TEST_F(ClientTest, ASilentServerIsNamedRatherThanTheWorkersItHoldsUp) {
  const auto call = start();
  const auto report = [&](int shard) {
    return shard == 1 && now >= 10s ? std::nullopt
                                    : std::optional(waiting_for(2, shard == 1 ? 9500ms : 1h));
  };
  EXPECT_LE(wait(*call, 1h, report), 13s);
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
