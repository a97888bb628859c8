#pragma once

#include <gradsum/core/tensor.h>

#include <string_view>

namespace gradsum {

Strides row_major_strides(const Shape& shape);

/// `front` followed by `back`.
Shape join(const Shape& front, const Shape& back);
/// The sizes of axes [begin, end).
Shape axes(const Shape& shape, int begin, int end);

inline std::size_t size_bytes(const Tensor& tensor) {
  return static_cast<std::size_t>(tensor.size()) * element_bytes(tensor.dtype());
}

/// The lowest address of a tensor, and one past the highest. Both are 0 if it has no elements.
struct AddressRange {
  explicit AddressRange(const Tensor& tensor);
  bool meets(const AddressRange& other) const { return low < other.high && other.low < high; }

  std::intptr_t low = 0;
  std::intptr_t high = 0;
};

/// Whether the address ranges meet. Interleaved views that share no element count too.
bool may_overlap(const Tensor& a, const Tensor& b);
/// Whether both name the same elements in the same order.
bool same_elements(const Tensor& a, const Tensor& b);

/// Throws Error if `tensor` is absent. `role` is its name in the message.
void require_defined(const Tensor& tensor, std::string_view operation, std::string_view role);
/// Throws Error if `tensor` is there, but not on `device`.
void require_on(const Device& device, const Tensor& tensor, std::string_view operation,
                std::string_view role);
/// Throws Error if `tensor` is absent or read-only, or if two of its indices may share an element.
void require_writable(const Tensor& tensor, std::string_view operation, std::string_view role);

}  // namespace gradsum
