#pragma once

#include <gradsum/core/thread_pool.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace gradsum::cpu {

/// Row i of `out` = the `row_bytes` at table + ids[i] * stride_bytes.
void gather_table(const std::byte* table, std::ptrdiff_t stride_bytes,
                  std::span<const std::int64_t> ids, std::size_t row_bytes, std::byte* out,
                  ThreadPool* pool);

}  // namespace gradsum::cpu
