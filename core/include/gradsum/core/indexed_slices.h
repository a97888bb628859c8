#pragma once

#include <gradsum/core/tensor.h>

#include <cstdint>
#include <optional>

namespace gradsum {

/// A row-sparse tensor: `values[i]` is added to row `ids[i]`. Ids come in any order and may repeat.
/// Like Tensor it is a cheap handle that shares its elements.
class IndexedSlices {
 public:
  /// `ids` is int64, or int32, which is widened, and has any rank. The shape of `values` is that of
  /// `ids` followed by the shape of a row. `rows` is the height of the dense tensor, if known;
  /// without it every 64-bit pattern is a valid id. Operations check ids against it when they run.
  IndexedSlices(const Tensor& ids, Tensor values, std::optional<std::int64_t> rows = {});

  const Tensor& ids() const { return ids_; }
  const Tensor& values() const { return values_; }
  std::optional<std::int64_t> rows() const { return rows_; }
  const Device& device() const { return ids_.device(); }
  Shape row_shape() const;

 private:
  Tensor ids_;
  Tensor values_;
  std::optional<std::int64_t> rows_;
};

}  // namespace gradsum
