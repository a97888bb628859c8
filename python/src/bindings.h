#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

// gradsum._core mirrors the C++ calls on opaque tensors. The package around it converts arrays,
// supplies the defaults, and lets one thread at a time use a worker.

namespace gradsum::python {

namespace nb = nanobind;

/// As nb::gil_scoped_release. But at exit, Python before 3.14 ends a daemon thread that asks for
/// the GIL by unwinding its stack, which would abort the process here; so that thread sleeps
/// instead.
class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

using WithoutGil = nb::call_guard<ReleasedGil>;

template <class Function>
auto without_gil(const Function& function) {
  const ReleasedGil released;
  return function();
}

void bind_arrays(nb::module_& module);
void bind_jobs(nb::module_& module);
void bind_kernels(nb::module_& module);
void bind_reader(nb::module_& module);
void bind_torch(nb::module_& module);
void bind_worker(nb::module_& module);

}  // namespace gradsum::python
