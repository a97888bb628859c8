#include <gradsum/kernels/add_n.h>
#include <gradsum/kernels/dot.h>
#include <gradsum/kernels/elementwise.h>
#include <gradsum/kernels/pooled.h>
#include <gradsum/kernels/sparse.h>
#include <nanobind/stl/pair.h>

#include "python/src/bindings.h"

namespace gradsum::python {
namespace {

using Forward = Tensor (*)(const Tensor&, const Tensor&, const KernelOptions&);
using Backward = OperandGradients (*)(const Tensor&, const Tensor&, const Tensor&,
                                      const BackwardOptions&);
using Sizes = std::vector<std::int64_t>;

/// Kernels take their pool, which may be null, from these options: only they have to accept None.
void bind_options(nb::module_& module) {
  nb::class_<KernelOptions>(module, "KernelOptions")
      .def(nb::init<Tensor, bool, ThreadPool*>(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::keep_alive<1, 4>());
  nb::class_<GradientOptions>(module, "GradientOptions").def(nb::init<bool, Tensor, bool>());
}

void bind_binary(nb::module_& module, const std::string& name, Forward forward, Backward backward) {
  module.def(name.c_str(), forward, WithoutGil());
  module.def(
      (name + "_backward").c_str(),
      [backward](const Tensor& gradient, const Tensor& a, const Tensor& b,
                 const GradientOptions& for_a, const GradientOptions& for_b,
                 const KernelOptions& options) {
        const OperandGradients result = backward(gradient, a, b, {for_a, for_b, options.pool});
        return std::pair(result.a, result.b);
      },
      WithoutGil());
}

void bind_shape(nb::module_& module, const char* name, Shape (*rule)(const Shape&, const Shape&)) {
  module.def(name, [rule](const Sizes& a, const Sizes& b) {
    const Shape shape = rule(Shape(a), Shape(b));
    return Sizes(shape.begin(), shape.end());
  });
}

void bind_sparse(nb::module_& module) {
  const auto def = [&](const char* name, auto function) {
    module.def(name, function, WithoutGil());
  };
  def("add_n", add_n);
  def("add_n_lists", [](const std::vector<std::vector<Gradient>>& lists,
                        const std::vector<Tensor>& out, const KernelOptions& options) {
    return add_n_lists(lists, {out, options.accumulate, options.pool});
  });
  def("gather", gather);
  def("to_dense", to_dense);
  def("scale", [](const IndexedSlices& slices, const Tensor& scalar, const KernelOptions& options) {
    return multiply(slices, scalar, options.pool);
  });
  def("clip_by_norm", [](const IndexedSlices& slices, double norm, const KernelOptions& options) {
    return clip_by_norm(slices, norm, options.pool);
  });
  def("deduplicate", [](const IndexedSlices& slices, const KernelOptions& options) {
    return deduplicate(slices, options.pool);
  });
  def("deduplicate_with_inverse", [](const IndexedSlices& slices, const KernelOptions& options) {
    const Deduplicated result = deduplicate_with_inverse(slices, options.pool);
    return std::pair(result.slices, result.inverse);
  });
  def("oneside_add",
      [](const IndexedSlices& slices, const Tensor& dense, const KernelOptions& options) {
        oneside_add(slices, dense, options.pool);
      });

  nb::class_<Bags>(module, "Bags")
      .def("__init__", [](Bags* self, const Tensor& ids, const Tensor& offsets,
                          const Tensor& weights, bool mean) {
        new (self) Bags{ids, offsets, weights, mean ? Pooling::mean : Pooling::sum};
      });
  def("pooled_lookup", pooled_lookup);
  module.def(
      "pooled_lookup_backward",
      [](const Tensor& gradient, const Bags& bags, std::optional<std::int64_t> rows,
         const KernelOptions& options) {
        return pooled_lookup_backward(gradient, bags, rows, options.pool);
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), WithoutGil());
}

}  // namespace

void bind_kernels(nb::module_& module) {
  bind_options(module);
  bind_binary(module, "add", add, add_backward);
  bind_binary(module, "subtract", subtract, subtract_backward);
  bind_binary(module, "multiply", multiply, multiply_backward);
  bind_binary(module, "divide", divide, divide_backward);
  bind_binary(module, "dot", dot, dot_backward);
  bind_shape(module, "broadcast_shape", broadcast_shape);
  bind_shape(module, "dot_shape", dot_shape);
  bind_sparse(module);
}

}  // namespace gradsum::python
