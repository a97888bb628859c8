#pragma once

#include <gradsum/core/indexed_slices.h>
#include <gradsum/core/tensor.h>
#include <gradsum/kernels/options.h>

#include <cstdint>
#include <optional>

namespace gradsum {

enum class Pooling : std::uint8_t { sum, mean };

/// Ids in bags, as for PyTorch's EmbeddingBag.
struct Bags {
  /// One-dimensional, int64 or int32.
  Tensor ids{};
  /// Where each bag starts in `ids`: from 0, never falling. The last bag runs to the end. They are
  /// checked on the host, and may be given there whatever the device of the ids.
  Tensor offsets{};
  /// A factor for each id, in the table's dtype; all 1 if absent.
  Tensor weights{};
  /// The mean divides by the number of ids in the bag. An empty bag gives zeros. Integers follow
  /// the rules of divide and divide_backward.
  Pooling pooling = Pooling::sum;
};

/// One row for each bag: its ids' rows of `table`, pooled.
Tensor pooled_lookup(const Tensor& table, const Bags& bags, const KernelOptions& options = {});

/// The gradient of a table of `rows`, given that of the result, deduplicated.
IndexedSlices pooled_lookup_backward(const Tensor& gradient, const Bags& bags,
                                     std::optional<std::int64_t> rows = {},
                                     ThreadPool* pool = nullptr);

}  // namespace gradsum
