#pragma once

#include <cstdint>
#include <vector>

#include "ps/src/protocol/array.h"

namespace gradsum::ps {

/// A copy of some of what a store holds, on its way to a replica that is catching up. Only the
/// store knows what the members mean.
struct Slice {
  std::uint32_t table = 0;
  std::uint64_t place = 0;
  std::vector<Bytes> arrays{};
};

}  // namespace gradsum::ps
