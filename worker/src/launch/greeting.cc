#include <gradsum/ps/consistency.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "core/src/fail.h"
#include "worker/src/launch/mesh.h"

namespace gradsum::detail {
namespace {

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

template <class T>
std::uint64_t hash_bytes(const T& value) {
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(&value), sizeof value});
}

/// Names the running kernel and the network namespace. Containers may share a host's name and still
/// have a loopback each.
std::string loopback_name() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code ignored;
  return boot + std::filesystem::read_symlink("/proc/self/ns/net", ignored).string();
}

Greeting own_greeting(const RunOptions& options) {
  std::array<char, 256> host{};
  std::array<cpu_set_t, 8> mask{};
  gethostname(host.data(), host.size());
  sched_getaffinity(0, sizeof mask, mask.data());
  Greeting greeting = {
      {}, hash_bytes(host), std::hash<std::string>{}(loopback_name()), hash_bytes(mask)};
  fmt::format_to_n(greeting.options.data(), greeting.options.size() - 1,
                   "servers={}, chunk_bytes_max={}, consistency={}, transport={}", options.servers,
                   options.chunk_bytes_max,
                   to_string(parse_consistency(options.consistency, "run")),
                   !options.connect.empty()              ? "connect"
                   : options.transport == Transport::tcp ? "tcp"
                                                         : "mpi");
  if (outlives_faults(options)) {
    fmt::format_to(std::ranges::find(greeting.options, 0), ", replicas={}, drop_workers={}",
                   options.replicas, options.drop_workers);
  }
  return greeting;
}

}  // namespace

Locality greet(const RunOptions& options, ps::Roles roles, const Allgather& allgather) {
  const Greeting mine = own_greeting(options);
  std::vector<Greeting> greetings;
  for (const std::string& bytes :
       allgather({reinterpret_cast<const char*>(&mine), sizeof mine}, [] {})) {
    if (bytes.size() != sizeof mine)
      fail("run: rank {} has another version of gradsum; install the same on every host",
           greetings.size());
    std::memcpy(&greetings.emplace_back(), bytes.data(), bytes.size());
    greetings.back().options.back() = 0;
  }
  Locality locality;
  const Greeting& own = greetings[roles.rank];
  for (int rank = 0; rank < roles.ranks; ++rank) {
    const Greeting& other = greetings[rank];
    if (other.options != greetings[0].options) {
      fail("run: the ranks disagree: rank 0 has {}, but rank {} has {}",
           greetings[0].options.data(), rank, other.options.data());
    }
    locality.one_host =
        locality.one_host && other.host == own.host && other.loopback == own.loopback;
    locality.hosts.push_back(other.host);
    if (other.host != own.host) continue;
    locality.local_rank += rank < roles.rank ? 1 : 0;
    locality.neighbours += other.processors == own.processors ? 1 : 0;
  }
  if (roles.workers() < 1) {
    fail("run: servers={} needs at least {} ranks, so that one is a worker; got {}", roles.servers,
         std::int64_t{roles.servers} + 1, roles.ranks);
  }
  return locality;
}

}  // namespace gradsum::detail
