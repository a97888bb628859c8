#pragma once

#include <span>
#include <string>
#include <vector>

namespace gradsum::ps {

/// For each of two or more servers, the one that backs it up: on another host if there is one, and
/// so that the load is even where the hosts allow.
std::vector<int> pair_servers(std::span<const std::string> hosts);

}  // namespace gradsum::ps
