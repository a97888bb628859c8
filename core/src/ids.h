#pragma once

#include <gradsum/core/tensor.h>

#include <cstdint>
#include <span>
#include <string_view>

namespace gradsum {

/// `ids` as int64. Throws Error unless they are integers: an id never passes through a float.
Tensor widen_ids(const Tensor& ids, std::string_view operation);

/// The elements of a contiguous int64 tensor on the host.
inline std::span<const std::int64_t> id_span(const Tensor& ids) {
  return {ids.data<const std::int64_t>(), static_cast<std::size_t>(ids.size())};
}

/// Throws Error naming the first id outside [0, rows).
void require_ids_below(std::span<const std::int64_t> ids, std::int64_t rows,
                       std::string_view operation);

}  // namespace gradsum
