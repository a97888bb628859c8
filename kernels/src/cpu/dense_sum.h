#pragma once

#include <gradsum/core/dtype.h>
#include <gradsum/core/thread_pool.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace gradsum::cpu {

/// One input of a dense sum: all elements in the sum's dtype, or some rows in its sum_dtype.
struct Term {
  const std::byte* values = nullptr;
  bool sparse = false;
  /// For a sparse term, the row that each row of `values` belongs to: ascending and distinct.
  std::span<const std::int64_t> ids{};
};

/// The `length` elements of `out` = the terms, added from first to last in one pass over memory.
/// `dtype` is real, a sparse row has `width` elements, and `out` may be a dense term.
void sum_terms(DType dtype, std::span<const Term> terms, std::size_t length, std::size_t width,
               std::byte* out, ThreadPool* pool);

}  // namespace gradsum::cpu
