#include <fmt/format.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <array>
#include <barrier>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tests/tcp/support.h"

// What must not grow with the number of tables, their height, the shards or the workers.

namespace gradsum::test {
namespace {

Ids first_ids(std::size_t count, std::int64_t stride = 1) {
  Ids ids(count);
  for (std::size_t i = 0; i < count; ++i) ids[i] = static_cast<std::int64_t>(i) * stride;
  return ids;
}

/// Pushes ones to so many tables, every other of which is an array, and expects them back.
void fill_tables(Worker& worker, int count, const Ids& ids, std::int64_t height) {
  std::vector<Table> tables;
  for (int i = 0; i < count; ++i) {
    tables.push_back(worker.table({.name = std::to_string(i),
                                   .dim = 16,
                                   .rows = i % 2 == 0 ? std::optional(height) : std::nullopt,
                                   .optimizer = Sgd{.lr = 1}}));
    tables.back().push(ids, Floats(ids.size() * 16, 1));
  }
  worker.step();
  for (const Table& table : tables) ASSERT_EQ(rows(table, ids), Floats(ids.size() * 16, -1));
}

TEST(Growth, ThousandsOfSmallTablesTakeLittleMemory) {
  const ServerProcess server({"--shards", "8"});
  Worker worker = connect({.servers = {server.address()}});
  fill_tables(worker, is_sanitized ? 256 : 4096, first_ids(64), 64);
  EXPECT_LT(server.peak_mib(), 256);
}

TEST(Growth, TablesOfOneRowTakeLittleAddressSpace) {
  if (is_sanitized) GTEST_SKIP() << "a sanitizer reserves terabytes";
  const ServerProcess server;
  const rlimit limit = {rlim_t{4} << 30, rlim_t{4} << 30};
  ASSERT_EQ(prlimit(server.pid(), RLIMIT_AS, &limit, nullptr), 0);
  Worker worker = connect({.servers = {server.address()}});
  fill_tables(worker, 100, {7}, std::int64_t{1} << 40);
}

TEST(Growth, APullTakesNoMemoryAndTheLimitCountsAllThatATableTakes) {
  const ServerProcess server({"--memory-bytes-max", "64MiB"});
  Worker worker = connect({.servers = {server.address()}});
  const Table table = worker.table({.name = "t", .dim = 4, .rows = std::int64_t{1} << 40});
  const std::int64_t before_mib = server.peak_mib();
  const auto taken_mib = [&] {
    return is_sanitized
               ? 0
               : server.peak_mib() + fact_of(server.pid(), "status", "VmPTE:") / 1024 - before_mib;
  };
  EXPECT_EQ(table.pull(first_ids(300'000, 3'000'017)).size(), 1'200'000);
  EXPECT_LE(taken_mib(), 8);

  Ids ids = first_ids(20'000, 50'000'017);
  const std::string refusal = error_of([&] {
    for (int step = 0; step < 200; ++step) {
      for (std::int64_t& id : ids) id += 4099;
      table.push(ids, Floats(ids.size() * 4, 1));
      worker.step();
    }
  });
  EXPECT_THAT(refusal, testing::HasSubstr("no room"));
  EXPECT_GT(worker.counters().shards[0].tables[0].rows, 1'000'000);
  // The rest is for the messages.
  EXPECT_LE(taken_mib(), 64 + 8);
}

TEST(Growth, AServerOfManyShardsReadsACheckpointOfOneAtMostThreeTimes) {
  const Scratch scratch;
  const TableOptions options = {.name = "t", .dim = 8, .optimizer = Adagrad{}};
  const Ids ids = first_ids(is_sanitized ? 20'000 : 1'200'000);
  Floats values(ids.size() * 8);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 9973);
  Worker alone = local();
  alone.table(options).assign(ids, values);
  alone.parameter({.name = "p", .shape = {100'000}});
  alone.save(scratch.path("store/model"));
  const auto bytes =
      std::filesystem::file_size(scratch.path("store/model/checkpoint-000001/shard-0.safetensors"));

  const ServerProcess server({"--shards", "32", "--checkpoint", scratch.path("store")});
  Worker worker = connect({.servers = {server.address()}});
  const std::int64_t before = fact_of(server.pid(), "io", "rchar:");
  worker.load("model");
  const std::int64_t read = fact_of(server.pid(), "io", "rchar:") - before;
  EXPECT_GE(read, bytes);
  EXPECT_LE(read, 3 * bytes);
  EXPECT_TRUE(rows(worker.table(options), ids) == values);
}

/// The bytes and the segments that this process's sockets have sent and received.
std::array<double, 2> socket_traffic() {
  std::array<double, 2> total{};
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    tcp_info info{};
    socklen_t size = sizeof info;
    if (getsockopt(std::stoi(entry.path().filename()), IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
      continue;
    total[0] += static_cast<double>(info.tcpi_bytes_sent + info.tcpi_bytes_received);
    total[1] += info.tcpi_data_segs_out + info.tcpi_data_segs_in;
  }
  return total;
}

std::array<double, 2> allreduce_traffic(int workers) {
  const ServerProcess server;
  std::vector<std::array<double, 2>> readings;
  std::barrier all(workers, [&]() noexcept { readings.push_back(socket_traffic()); });
  run_job({.servers = {server.address()}, .size = workers}, [&](Worker& worker) {
    for (const int rounds : {1, 20}) {
      for (int round = 0; round < rounds; ++round) {
        EXPECT_EQ(worker.allreduce(Tensor::from(Floats(100, 1))).to_vector<float>(),
                  Floats(100, static_cast<float>(workers)));
      }
      all.arrive_and_wait();
    }
  });
  return {readings.at(1)[0] - readings[0][0], readings[1][1] - readings[0][1]};
}

TEST(Growth, ASmallAllreduceOnEightTimesTheWorkersCostsAtMostTwelveTimesAsMuch) {
  const std::array<double, 2> few = allreduce_traffic(8);
  const std::array<double, 2> many = allreduce_traffic(64);
  RecordProperty("bytes", fmt::format("{:.1f}", many[0] / few[0]));
  RecordProperty("segments", fmt::format("{:.1f}", many[1] / few[1]));
  EXPECT_LE(many[0], 12 * few[0]);
  EXPECT_LE(many[1], 12 * few[1]);
}

TEST(Growth, ThirtyTwoWorkersTrainAsASerialModelDoesAndReduceLargeTensors) {
  const ServerProcess first({"--shards", "2"});
  const ServerProcess second;
  run_job({.servers = {first.address(), second.address()}, .size = 32}, [](Worker& worker) {
    const Table table = worker.table(counter());
    const auto rank = static_cast<float>(worker.rank());
    for (int step = 1; step <= 5; ++step) {
      table.push(Ids{-1, worker.rank()}, Floats{rank, 1});
      worker.step();
      const auto steps = static_cast<float>(step);
      EXPECT_EQ(rows(table, {-1, 31 - worker.rank()}), (Floats{-496 * steps, -steps}));
    }
    EXPECT_EQ(worker.allreduce(Tensor::from(Floats(10'000, rank))).to_vector<float>(),
              Floats(10'000, 496));
  });
}

}  // namespace

}  // namespace gradsum::test
