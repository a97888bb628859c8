#include <gradsum/core/tensor.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/src/convert.h"
#include "core/src/dtypes.h"
#include "core/src/fail.h"
#include "core/src/gpu/memory.h"
#include "core/src/gpu/runtime.h"
#include "core/src/gpu/transfer.h"
#include "core/src/layout.h"
#include "core/src/memory.h"

namespace gradsum {
namespace {

void require_axis(const Tensor& tensor, int axis, std::string_view operation) {
  require_defined(tensor, operation, "the input");
  if (axis < 0 || axis >= tensor.rank()) {
    fail("{}: shape {} has no axis {}", operation, to_string(tensor.shape()), axis);
  }
}

}  // namespace

Tensor Tensor::empty(const Shape& shape, DType dtype, const Device& device) {
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(shape.elements(), element_bytes(dtype), &bytes)) {
    fail("allocate: shape {} of {} has more than 2^64 bytes", to_string(shape), to_string(dtype));
  }
  std::shared_ptr<std::byte> memory =
      device.is_cuda() ? gpu::allocate(bytes, device, device) : allocate(bytes);
  const std::byte* first = memory.get();
  return borrow(first, shape, dtype, {.owner = std::move(memory), .device = device});
}

Tensor Tensor::zeros(const Shape& shape, DType dtype, const Device& device) {
  Tensor tensor = empty(shape, dtype, device);
  if (device.is_cuda()) {
    gpu::runtime().zero(tensor.address(), size_bytes(tensor), device);
  } else {
    std::memset(tensor.address(), 0, size_bytes(tensor));
  }
  return tensor;
}

Tensor Tensor::full(const Shape& shape, double value, DType dtype, const Device& device) {
  Tensor tensor = empty(shape, dtype, device);
  tensor.copy_from(borrow(&value, {}));
  return tensor;
}

Tensor Tensor::borrow(const void* data, const Shape& shape, DType dtype, BorrowOptions options) {
  Tensor tensor;
  tensor.size_ = shape.elements();
  tensor.shape_ = shape;
  tensor.strides_ = options.strides ? *options.strides : row_major_strides(shape);
  if (tensor.strides_.rank() != shape.rank()) {
    fail("borrow: expected a stride for each axis of {}, got {}", to_string(shape),
         to_string(tensor.strides_));
  }
  if (data == nullptr && tensor.size_ > 0) {
    fail("borrow: expected memory for shape {}, got a null pointer", to_string(shape));
  }
  const std::size_t alignment = element_bytes(options.device.is_cuda() ? dtype : real_dtype(dtype));
  if (tensor.size_ > 0 && reinterpret_cast<std::uintptr_t>(data) % alignment != 0) {
    fail("borrow: expected {} data aligned to {} bytes, got address {}", to_string(dtype),
         alignment, data);
  }
  tensor.data_ = {std::move(options.owner), static_cast<std::byte*>(const_cast<void*>(data))};
  tensor.device_ = options.device;
  tensor.dtype_ = dtype;
  tensor.writable_ = options.writable;
  tensor.defined_ = true;
  return tensor;
}

bool Tensor::is_contiguous() const {
  if (size_ == 0) return true;
  std::int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape_[axis] != 1 && strides_[axis] != expected) return false;
    expected *= shape_[axis];
  }
  return true;
}

void* Tensor::checked_data(DType dtype, bool for_writing) const {
  require_defined(*this, "data", "the input");
  if (dtype != dtype_) {
    fail("data: asked for {}, but the tensor holds {}", to_string(dtype), to_string(dtype_));
  }
  if (for_writing && !writable_)
    fail("data: the tensor is read-only; ask for a const element type");
  return data_.get();
}

Tensor Tensor::view(const Shape& shape, const Strides& strides, std::int64_t offset) const {
  Tensor result = *this;
  result.shape_ = shape;
  result.strides_ = strides;
  result.size_ = shape.elements();
  if (result.size_ > 0 && offset != 0) {
    result.data_ = {data_, address() + offset * static_cast<std::int64_t>(element_bytes(dtype_))};
  }
  return result;
}

Tensor Tensor::reshape(const Shape& shape) const {
  require_defined(*this, "reshape", "the input");
  Shape resolved = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != -1) continue;
    resolved[axis] = 1;
    if (std::ranges::any_of(resolved, [](std::int64_t size) { return size < 0; })) {
      fail("reshape: expected no negative size but one -1, got {}", to_string(shape));
    }
    const std::int64_t others = resolved.elements();
    if (others == 0) fail("reshape: the -1 in {} could be any size", to_string(shape));
    resolved[axis] = size_ / others;
    break;
  }
  if (resolved.elements() != size_) {
    fail("reshape: shape {} does not hold the {} elements of {}", to_string(shape), size_,
         to_string(shape_));
  }
  return contiguous().view(resolved, row_major_strides(resolved), 0);
}

Tensor Tensor::slice(int axis, std::int64_t begin, std::int64_t end, std::int64_t step) const {
  require_axis(*this, axis, "slice");
  const std::int64_t size = shape_[axis];
  const bool forwards = step > 0 && 0 <= begin && begin <= end && end <= size;
  const bool backwards = step < 0 && -1 <= end && end <= begin && begin < size;
  if (!forwards && !backwards) {
    fail("slice: {}:{}:{} does not lie within axis {} of shape {}", begin, end, step, axis,
         to_string(shape_));
  }
  Shape shape = shape_;
  Strides strides = strides_;
  shape[axis] = begin == end ? 0 : (end - begin + (forwards ? -1 : 1)) / step + 1;
  if (shape[axis] > 1) strides[axis] *= step;
  return view(shape, strides, begin * strides_[axis]);
}

Tensor Tensor::transpose(int first, int second) const {
  require_axis(*this, first, "transpose");
  require_axis(*this, second, "transpose");
  Shape shape = shape_;
  Strides strides = strides_;
  std::swap(shape[first], shape[second]);
  std::swap(strides[first], strides[second]);
  return view(shape, strides, 0);
}

Tensor Tensor::broadcast_to(const Shape& shape) const {
  require_defined(*this, "broadcast_to", "the input");
  const int added = shape.rank() - rank();
  bool fits = added >= 0;
  Strides strides = shape;
  for (int axis = 0; fits && axis < shape.rank(); ++axis) {
    const bool repeated = axis < added || shape_[axis - added] == 1;
    fits = repeated || shape_[axis - added] == shape[axis];
    strides[axis] = repeated ? 0 : strides_[axis - added];
  }
  if (!fits) {
    fail("broadcast_to: shape {} does not broadcast to {}", to_string(shape_), to_string(shape));
  }
  Tensor result = view(shape, strides, 0);
  result.writable_ = false;
  return result;
}

Tensor Tensor::clone() const {
  require_defined(*this, "clone", "the input");
  Tensor copy = empty(shape_, dtype_, device_);
  copy.copy_from(*this);
  return copy;
}

Tensor Tensor::contiguous() const { return is_contiguous() ? *this : clone(); }

Tensor Tensor::astype(DType dtype) const {
  require_defined(*this, "astype", "the input");
  if (dtype == dtype_) return *this;
  Tensor converted = empty(shape_, dtype, device_);
  converted.copy_from(*this);
  return converted;
}

Tensor Tensor::to(const Device& device) const {
  require_defined(*this, "to", "the input");
  if (device == device_) return *this;
  if (!device_.is_cuda()) return gpu::upload(contiguous(), device);
  Tensor copy = empty(shape_, dtype_, device);
  if (device.is_cuda()) {
    gpu::copy_across(contiguous(), copy);
  } else {
    gpu::download(contiguous(), copy);
  }
  return copy;
}

void Tensor::copy_from(const Tensor& source) const {
  require_writable(*this, "copy", "the destination");
  require_defined(source, "copy", "the source");
  if (is_complex(source.dtype_) && !is_complex(dtype_)) {
    fail("copy: converting {} to {} would drop the imaginary part", to_string(source.dtype_),
         to_string(dtype_));
  }
  if (same_elements(*this, source)) return;
  const Tensor near = source.to(device_);
  const Tensor input = (may_overlap(*this, near) ? near.clone() : near).broadcast_to(shape_);
  if (device_.is_cuda()) {
    gpu::runtime().convert(input, *this);
  } else {
    convert(input, *this);
  }
}

}  // namespace gradsum
