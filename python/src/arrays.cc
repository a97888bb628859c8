#include <gradsum/core/indexed_slices.h>
#include <gradsum/core/thread_pool.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>

#include "core/src/fail.h"
#include "python/src/bindings.h"

namespace gradsum::python {
namespace {

using Code = nb::dlpack::dtype_code;

/// In the order of DType.
constexpr std::array codes = {Code::Float, Code::Bfloat, Code::Float,   Code::Float,
                              Code::Int,   Code::Int,    Code::Complex, Code::Complex};

nb::dlpack::dtype to_dlpack(DType dtype) {
  return {static_cast<std::uint8_t>(codes.at(static_cast<std::size_t>(dtype))),
          static_cast<std::uint8_t>(8 * element_bytes(dtype)), 1};
}

DType from_dlpack(nb::dlpack::dtype given) {
  for (std::size_t i = 0; i < codes.size(); ++i) {
    if (to_dlpack(static_cast<DType>(i)) == given) return static_cast<DType>(i);
  }
  fail("borrow: gradsum has no dtype for DLPack's code {} of {} bits", given.code, given.bits);
}

Device on_stream(int gpu, std::uintptr_t stream) {
  return Device::cuda(gpu, reinterpret_cast<void*>(stream));
}

Tensor borrow(const nb::ndarray<nb::ro>& array, bool writable, std::uintptr_t stream) {
  const bool on_gpu = array.device_type() == nb::device::cuda::value;
  return Tensor::borrow(array.data(), Shape(std::span(array.shape_ptr(), array.ndim())),
                        from_dlpack(array.dtype()),
                        {.strides = Strides(std::span(array.stride_ptr(), array.ndim())),
                         .writable = writable,
                         .owner = std::make_shared<nb::ndarray<nb::ro>>(array),
                         .device = on_gpu ? on_stream(array.device_id(), stream) : Device()});
}

/// An array that shares the elements and keeps them alive. With no framework it is a DLPack
/// capsule.
template <class... Framework>
nb::ndarray<Framework...> share(const Tensor& tensor) {
  std::array<std::size_t, Shape::rank_max> shape{};
  std::ranges::copy(tensor.shape(), shape.begin());
  const Device& device = tensor.device();
  return {tensor.address(),
          static_cast<std::size_t>(tensor.rank()),
          shape.data(),
          nb::cast(Tensor(tensor)),
          tensor.strides().begin(),
          to_dlpack(tensor.dtype()),
          device.is_cuda() ? nb::device::cuda::value : nb::device::cpu::value,
          std::max(device.index(), 0)};
}

}  // namespace

void bind_arrays(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def(nb::init<>())
      .def("defined", &Tensor::defined)
      .def("gpu", [](const Tensor& self) { return self.device().index(); })
      .def(
          "on_stream",
          [](const Tensor& self, std::uintptr_t stream) {
            return self.to(on_stream(self.device().index(), stream));
          },
          WithoutGil())
      .def("numpy", share<nb::numpy>)
      .def("dlpack", share<nb::array_api>)
      .def("capsule", share<>);
  module.def("borrow", borrow);
  module.def("require_gpu", [](int gpu) { Device::cuda(gpu); });

  nb::class_<IndexedSlices>(module, "Slices")
      .def(nb::init<const Tensor&, Tensor, std::optional<std::int64_t>>(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def("ids", [](const IndexedSlices& self) { return self.ids(); })
      .def("values", [](const IndexedSlices& self) { return self.values(); })
      .def("rows", &IndexedSlices::rows);

  nb::class_<ThreadPool>(module, "ThreadPool").def(nb::init<int>()).def("size", &ThreadPool::size);
}

}  // namespace gradsum::python
