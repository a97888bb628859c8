#include "ps/src/replication/pairing.h"

#include <algorithm>
#include <map>

namespace gradsum::ps {

std::vector<int> pair_servers(std::span<const std::string> hosts) {
  std::map<std::string, std::vector<int>> by_host;
  for (int server = 0; server < std::ssize(hosts); ++server)
    by_host[hosts[server]].push_back(server);
  std::vector<int> ring;
  std::size_t largest = 0;
  for (const auto& [host, servers] : by_host) {
    ring.insert(ring.end(), servers.begin(), servers.end());
    largest = std::max(largest, servers.size());
  }
  // A turn of the ring by the size of the largest host takes every server off its own, unless that
  // host has more than half. Then those that it leaves there share out the other hosts' servers.
  const std::size_t turn = by_host.size() == 1 ? 1 : largest;
  std::vector<int> partners(hosts.size());
  std::size_t spare = 0;
  for (std::size_t place = 0; place < ring.size(); ++place) {
    int partner = ring[(place + turn) % ring.size()];
    while (by_host.size() > 1 && hosts[partner] == hosts[ring[place]]) {
      partner = ring[spare++ % ring.size()];
    }
    partners[ring[place]] = partner;
  }
  return partners;
}

}  // namespace gradsum::ps
