#pragma once

#include <gradsum/worker/run.h>

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "ps/src/node/roles.h"

namespace gradsum::detail {

/// What each rank tells the others at the start. It travels as its bytes.
struct Greeting {
  /// The options that all ranks must share.
  std::array<char, 176> options;
  // Hashes of the host's name, of what tells its loopback from all others, and of the affinity
  // mask.
  std::uint64_t host;
  std::uint64_t loopback;
  std::uint64_t processors;
};

Greeting own_greeting(const RunOptions& options);

/// Where a rank is among the others.
struct Locality {
  /// How many lower ranks are on its host.
  int local_rank = 0;
  /// How many ranks have its host and affinity mask, itself included.
  int neighbours = 0;
  /// Whether all ranks can reach each other over loopback.
  bool one_host = true;
  /// For each rank, a hash of its host's name.
  std::vector<std::size_t> hosts{};
};

/// Takes the greetings in rank order. Throws Error if their options differ, or leave no worker.
Locality compare_greetings(std::span<const Greeting> greetings, ps::Roles roles);

}  // namespace gradsum::detail
