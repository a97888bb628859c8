#pragma once

#include <gradsum/core/device.h>
#include <gradsum/core/dtype.h>
#include <gradsum/core/shape.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <vector>

namespace gradsum {

/// How Tensor::borrow sees memory that it did not allocate.
struct BorrowOptions {
  /// Row-major if absent.
  std::optional<Strides> strides{};
  bool writable = true;
  /// Held until the tensor and all its views are gone. Without it the caller keeps the memory
  /// alive.
  std::shared_ptr<void> owner{};
  Device device{};
};

/// A cheap handle to a strided array. Copies and views share elements, and `const` applies to the
/// handle, not to them. Threads may read one tensor together; a writer needs it alone.
class Tensor {
 public:
  /// An absent tensor, such as a gradient that was not computed. Not the same as an empty one.
  Tensor() = default;

  /// Row-major, with unspecified elements.
  static Tensor empty(const Shape& shape, DType dtype = DType::float32, const Device& device = {});
  static Tensor zeros(const Shape& shape, DType dtype = DType::float32, const Device& device = {});
  static Tensor full(const Shape& shape, double value, DType dtype = DType::float32,
                     const Device& device = {});

  /// A copy of `values`: one-dimensional, or in row-major order of `shape`.
  template <class T>
  static Tensor from(const std::vector<T>& values) {
    return borrow(values.data(), {static_cast<std::int64_t>(values.size())}).clone();
  }
  template <class T>
  static Tensor from(const std::vector<T>& values, const Shape& shape) {
    return from(values).reshape(shape);
  }

  /// A view of the caller's memory, which must be aligned for its elements.
  static Tensor borrow(const void* data, const Shape& shape, DType dtype, BorrowOptions options);
  /// Row-major, and read-only if `T` is const.
  template <class T>
  static Tensor borrow(T* data, const Shape& shape) {
    return borrow(data, shape, dtype_of<T>(), {.writable = !std::is_const_v<T>});
  }

  bool defined() const { return defined_; }
  const Device& device() const { return device_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  const Strides& strides() const { return strides_; }
  int rank() const { return shape_.rank(); }
  /// The number of elements; 0 for an absent tensor.
  std::int64_t size() const { return size_; }
  bool writable() const { return writable_; }
  /// Whether the elements lie in row-major order with no gaps.
  bool is_contiguous() const;

  /// The element at index (0, ..., 0); strides() lead to the others. Throws Error if `T` is not the
  /// dtype, or if the tensor is read-only and `T` is not const.
  template <class T>
  T* data() const {
    return static_cast<T*>(checked_data(dtype_of<T>(), !std::is_const_v<T>));
  }
  /// The same address, unchecked. Both are addresses on device().
  std::byte* address() const { return data_.get(); }

  /// A copy of the elements in row-major order. `T` must be the dtype.
  template <class T>
  std::vector<T> to_vector() const {
    const Tensor packed = to(Device()).contiguous();
    const T* first = packed.data<const T>();
    return std::vector<T>(first, first + size_);
  }

  /// The same elements in row-major order of `shape`, in which one size may be -1 for "the rest".
  /// A view if this tensor is contiguous, otherwise a copy.
  Tensor reshape(const Shape& shape) const;
  /// A view of indices begin, begin + step, ... up to but not including `end`. With a negative
  /// step it runs backwards, and `end` = -1 includes index 0.
  Tensor slice(int axis, std::int64_t begin, std::int64_t end, std::int64_t step = 1) const;
  /// A view with two axes swapped.
  Tensor transpose(int first = 0, int second = 1) const;
  /// A read-only view that repeats elements by NumPy's broadcasting rule.
  Tensor broadcast_to(const Shape& shape) const;

  /// A row-major copy.
  Tensor clone() const;
  /// This tensor if it is contiguous, otherwise a clone.
  Tensor contiguous() const;
  /// This tensor if it has `dtype`, otherwise a converted copy. Floats round to nearest even, and
  /// become integers by truncation, saturating. Complex to real throws Error.
  Tensor astype(DType dtype) const;
  /// This tensor if it is on `device`, otherwise a row-major copy there. Only a copy to the host
  /// waits for the GPU.
  Tensor to(const Device& device) const;
  /// Overwrites the elements with `source`, broadcast, converted and from any device. The two may
  /// overlap.
  void copy_from(const Tensor& source) const;

 private:
  void* checked_data(DType dtype, bool for_writing) const;
  Tensor view(const Shape& shape, const Strides& strides, std::int64_t offset) const;

  std::shared_ptr<std::byte> data_;
  Device device_;
  Shape shape_;
  Strides strides_;
  std::int64_t size_ = 0;
  DType dtype_ = DType::float32;
  bool writable_ = false;
  bool defined_ = false;
};

}  // namespace gradsum
