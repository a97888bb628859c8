#include "tests/simulation/simulation.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>

#include <cstdlib>

namespace gradsum::simulation {
namespace {

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

struct Simulation : testing::Test {
  // Zeroing a huge page for each tiny table would take most of the time.
  Simulation() { prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); }
};

// GRADSUM_SEED is the first seed and GRADSUM_SEEDS their number. A single one prints its events.
TEST_F(Simulation, NoFaultLosesOrRepeatsAStepOrBreaksTheBound) {
  const std::uint64_t first = setting("GRADSUM_SEED", 0);
  const std::uint64_t seeds = setting("GRADSUM_SEEDS", 500);
  std::uint64_t finished = 0;
  std::uint64_t elections = 0;
  std::uint64_t dropped = 0;
  std::uint64_t refusals = 0;
  std::uint64_t plain = 0;
  Verdict total;
  for (std::uint64_t seed = first; seed < first + seeds; ++seed) {
    const Verdict verdict = simulate(seed, Bug::none, seeds == 1);
    EXPECT_FALSE(verdict.violation) << "GRADSUM_SEED=" << seed << ": " << *verdict.violation;
    finished += verdict.finished ? 1 : 0;
    elections += verdict.elections;
    dropped += verdict.dropped_workers;
    refusals += verdict.refusals;
    for (int Verdict::*count :
         {&Verdict::readings, &Verdict::saves, &Verdict::periodic_saves, &Verdict::failed_saves})
      total.*count += verdict.*count;
    plain += verdict.finished && verdict.is_plain ? 1 : 0;
  }
  fmt::print(
      "{} seeds: {} jobs finished, {} of them plain; {} elections, {} dropped workers, {} "
      "refusals\n",
      seeds, finished, plain, elections, dropped, refusals);
  fmt::print("{} readings; {} saves in the background, {} periodic ones, {} failures\n",
             total.readings, total.saves, total.periodic_saves, total.failed_saves);
  if (seeds < 500) return;
  EXPECT_GT(total.readings, 5 * seeds);
  EXPECT_GT(std::min(total.saves, total.periodic_saves), seeds / 4);
  EXPECT_GT(total.failed_saves, seeds / 100);
  EXPECT_GT(elections, seeds);
  EXPECT_GT(dropped, seeds / 50);
  EXPECT_GT(refusals, seeds / 4);
  EXPECT_GT(plain, seeds / 20);
}

TEST_F(Simulation, ASeedReplays) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    EXPECT_EQ(simulate(seed).digest, simulate(seed).digest);
    EXPECT_NE(simulate(seed).digest, simulate(seed + 1).digest);
  }
}

TEST_F(Simulation, PlantedBugsAreCaught) {
  const auto first_violation = [](Bug bug) {
    for (std::uint64_t seed = 0; seed < 5000; ++seed) {
      const std::string violation = simulate(seed, bug).violation.value_or("");
      if (violation.find(" sees ") != std::string::npos) return violation;
    }
    return std::string();
  };
  EXPECT_NE(first_violation(Bug::early_acknowledgement), "");
  EXPECT_NE(first_violation(Bug::repeated_gradient), "");
  EXPECT_NE(first_violation(Bug::early_answer), "");
  EXPECT_THAT(first_violation(Bug::any_moment), testing::HasSubstr("a reader sees"));
}

}  // namespace
}  // namespace gradsum::simulation
