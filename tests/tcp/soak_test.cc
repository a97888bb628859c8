// scripts/soak runs this for longer.

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <random>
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
  std::vector<std::array<std::int64_t, 2>> memory;
  while (Clock::now() < start + length && !progress.ended && !HasFailure()) {
    const auto server = static_cast<int>(random() % 3);
    const bool freezes = random() % 4 == 0;
    progress.slowest_ms = 0;
    fleet[server].signal(freezes ? SIGSTOP : SIGKILL);
    await_steps(3);
    const std::int64_t pause_ms = progress.slowest_ms;
    fleet.replace(server);
    std::this_thread::sleep_for(std::chrono::milliseconds(random() % (length / 300ms)));
    memory.push_back({peak_mib(getpid()), fleet[3].peak_mib()});
    fmt::print(
        "{:4} s, step {:6}: {} server {}, pause {:4} ms; peak MiB: workers {}, server 3 {}\n",
        (Clock::now() - start) / 1s, progress.steps.load(), freezes ? "froze " : "killed", server,
        pause_ms, memory.back()[0], memory.back()[1]);
  }
  progress.stop = 1;
  job.join();
  fmt::print("{} servers lost in {} steps\n", memory.size(), progress.steps.load());
  ASSERT_FALSE(memory.empty());
  for (const int process : {0, 1}) {
    // In a short run the table is still filling.
    EXPECT_LE(memory.back()[process], memory[memory.size() / 4][process] + (length < 60s ? 64 : 8));
  }
}

}  // namespace
}  // namespace gradsum::test
