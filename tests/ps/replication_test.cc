#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "ps/src/replication/pairing.h"
#include "ps/src/replication/replica.h"
#include "ps/src/replication/state_machine.h"

namespace gradsum::ps {
namespace {

TEST(Pairing, ABackupIsOnAnotherHostIfThereIsOneAndLoadsAreEvenWhereTheyCanBe) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<std::string> hosts(2 + random() % 8);
    const std::size_t kinds = 1 + random() % 4;
    for (std::string& host : hosts) host = std::to_string(random() % kinds);
    const std::vector<int> partners = pair_servers(hosts);
    std::ptrdiff_t largest = 0;
    for (const std::string& host : hosts)
      largest = std::max(largest, std::ranges::count(hosts, host));
    const bool one_host = largest == std::ssize(hosts);
    for (int server = 0; server < std::ssize(hosts); ++server) {
      EXPECT_NE(partners[server], server);
      EXPECT_TRUE(one_host || hosts[partners[server]] != hosts[server]);
    }
    if (one_host || 2 * largest <= std::ssize(hosts)) {
      EXPECT_EQ(std::set(partners.begin(), partners.end()).size(), hosts.size());
    }
  }
}

TEST(StateMachine, ItKeepsOnlyTheAnswersThatAWorkerMayStillLack) {
  StateMachine machine({});
  for (std::uint64_t call = 1; call <= 1000; ++call) {
    Shard::Outbox replies;
    const Array<std::uint64_t> open(std::vector<std::uint64_t>{1});
    machine.lead(0, {call, open, Step{.number = call - 1}}, replies);
  }
  for (std::uint64_t call = 1; call <= 1000; ++call) {
    EXPECT_TRUE(machine.has_seen(0, call));
    EXPECT_EQ(machine.receipt(0, call) != nullptr, call == 1 || call == 1000) << call;
  }
  EXPECT_FALSE(machine.has_seen(0, 1001));
}

TEST(StateMachine, ABackupThatWouldAnswerOtherwiseSaysWhy) {
  StateMachine primary({});
  StateMachine backup({.memory_bytes_max = 100});
  Shard::Outbox replies;
  const Declare declare = {0, ParameterOptions{.name = "p", .shape = {1000}}};
  EXPECT_THAT(
      [&] {
        backup.follow(primary.lead(0, {1, {}, declare}, replies));
      },
      testing::ThrowsMessage<Error>(testing::HasSubstr("memory limit")));
}

TEST(Replica, ABackupAsksOnlyForTheVoteThatItNeeds) {
  Replica backup({.shard = {.workers = 3, .replica = 1}, .replicas = 2}, {});
  for (int worker = 0; worker < 3; ++worker) backup.connected(worker, true);
  backup.handle(2, Report{.suspects = true});
  std::set<int> asked;
  for (const auto& [peer, signal] : backup.outputs()) {
    if (signal && std::get<View>(*signal).candidate) asked.insert(peer);
  }
  EXPECT_EQ(asked, std::set{0});
  backup.handle(0, Vote{});
  EXPECT_EQ(backup.role(), Role::primary);
}

}  // namespace
}  // namespace gradsum::ps
