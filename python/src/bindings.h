#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

// gradsum._core mirrors the C++ calls on opaque tensors. The package around it converts arrays,
// supplies the defaults, and lets one thread at a time use a worker.

namespace gradsum::python {

namespace nb = nanobind;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

void bind_arrays(nb::module_& module);
void bind_kernels(nb::module_& module);
void bind_worker(nb::module_& module);

}  // namespace gradsum::python
