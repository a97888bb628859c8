// scripts/soak runs this for longer.

#include <fmt/format.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <span>
#include <thread>

#include "tests/tcp/counting.h"
#include "tests/tcp/support.h"

namespace gradsum::test {
namespace {

using Clock = std::chrono::steady_clock;

struct Progress {
  std::atomic<std::int64_t> steps = 0;
  /// Since it was last reset.
  std::atomic<std::int64_t> slowest_ms = 0;
  std::atomic<int> stop = 0;
  std::atomic<bool> ended = false;
};

/// What a leak would add to.
struct Gauge {
  const char* name;
  /// How much its least value may rise from the second quarter of the run to the last. The least
  /// value leaves out the buffers and connections that a failover holds for a moment.
  std::int64_t rise_max;
  std::function<std::int64_t()> read;
  /// Whether a failover also lowers it, until the new server is reached. The rise is then from its
  /// greatest value in the first half.
  bool dips = false;
  std::vector<std::int64_t> samples{};

  std::int64_t least_in_quarter(std::size_t quarter) const {
    const std::size_t length = samples.size() / 4;
    return std::ranges::min(std::span(samples).last((4 - quarter) * length).first(length));
  }

  std::int64_t rise() const {
    return least_in_quarter(3) -
           (dips ? std::ranges::max(std::span(samples).first(samples.size() / 2))
                 : least_in_quarter(1));
  }
};

std::int64_t open_descriptors(int pid) {
  return std::ranges::distance(
      std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", pid)));
}

/// For this process, which holds the workers, and for one server.
std::vector<Gauge> gauges_of(int server, std::int64_t kib_max) {
  const auto heap_kib = [] {
    const struct mallinfo2 heap = mallinfo2();
    return static_cast<std::int64_t>((heap.uordblks + heap.hblkhd) / 1024);
  };
  // A sanitizer keeps freed memory, and looks for leaks itself.
  const auto server_kib = [=] { return is_sanitized ? 0 : fact_of(server, "status", "VmRSS:"); };
  return {{"workers' heap KiB", kib_max, heap_kib},
          {"workers' descriptors", 2, [] { return open_descriptors(getpid()); }, true},
          {"server's resident KiB", kib_max, server_kib},
          {"server's descriptors", 2, [=] { return open_descriptors(server); }, true}};
}

void count(Worker& worker, Progress& progress) {
  Counting counting(worker, 200'000, 4096);
  while (worker.allreduce(Tensor::from(std::vector{progress.stop.load()})).to_vector<int>()[0] ==
         0) {
    for (int i = 0; i < 10; ++i) {
      const Clock::time_point start = Clock::now();
      counting.step();
      if (worker.rank() != 0) continue;
      progress.slowest_ms =
          std::max<std::int64_t>(progress.slowest_ms, (Clock::now() - start) / 1ms);
      ++progress.steps;
    }
  }
  counting.check();
}

TEST(Soak, RandomServersAreKilledFrozenAndReplacedAndNoUpdateIsLost) {
  const char* setting = std::getenv("GRADSUM_SOAK_SECONDS");
  const std::chrono::seconds length(setting != nullptr ? std::stoi(setting) : 2);
  // The last is spared, to show the memory of one that lives through it all.
  Fleet fleet(4);
  Progress progress;
  std::jthread job([&] {
    run_job({.servers = fleet.addresses(), .size = 2, .timeout_ms = 8000, .replicas = 2},
            [&](Worker& worker) { count(worker, progress); });
    progress.ended = true;
  });
  const auto await_steps = [&](int more) {
    for (const std::int64_t goal = progress.steps + more;
         progress.steps < goal && !progress.ended;) {
      std::this_thread::sleep_for(1ms);
    }
  };
  await_steps(3);

  std::mt19937 random(1);
  const Clock::time_point start = Clock::now();
  // In a short run the table is still filling.
  std::vector<Gauge> gauges = gauges_of(fleet[3].pid(), length < 60s ? 64 << 10 : 1024);
  int losses = 0;
  while ((Clock::now() < start + length || losses < 8) && !progress.ended && !HasFailure()) {
    const auto server = static_cast<int>(random() % 3);
    const bool freezes = random() % 4 == 0;
    progress.slowest_ms = 0;
    fleet[server].signal(freezes ? SIGSTOP : SIGKILL);
    await_steps(3);
    const std::int64_t pause_ms = progress.slowest_ms;
    fleet.replace(server);
    std::this_thread::sleep_for(std::chrono::milliseconds(random() % (length / 300ms)));
    ++losses;
    fmt::print("{:4} s, step {:6}: {} server {}, pause {:4} ms", (Clock::now() - start) / 1s,
               progress.steps.load(), freezes ? "froze " : "killed", server, pause_ms);
    for (Gauge& gauge : gauges) {
      fmt::print(", {} {}", gauge.name, gauge.samples.emplace_back(gauge.read()));
    }
    fmt::print("\n");
  }
  progress.stop = 1;
  job.join();
  fmt::print("{} servers lost in {} steps\n", losses, progress.steps.load());
  ASSERT_GE(losses, 8);
  for (const Gauge& gauge : gauges) {
    const std::int64_t rise = gauge.rise();
    fmt::print("{} rose by {}\n", gauge.name, rise);
    EXPECT_LE(rise, gauge.rise_max) << gauge.name;
  }
}

}  // namespace
}  // namespace gradsum::test
