#include <gradsum/core/error.h>

#include <cstring>

#include "python/src/bindings.h"

namespace gradsum::python {
namespace {

void translate(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // A signal handler's exception, such as KeyboardInterrupt, is why the wait has failed.
    if (PyErr_Occurred() != nullptr) return;
    // A message may quote a path that is not UTF-8.
    const auto bytes = static_cast<Py_ssize_t>(std::strlen(error.what()));
    const nb::object text = nb::steal(PyUnicode_DecodeUTF8(error.what(), bytes, "replace"));
    if (text.is_valid()) PyErr_SetObject(static_cast<PyObject*>(type), text.ptr());
  }
}

void bind_error(nb::module_& module) {
  PyObject* type = PyErr_NewExceptionWithDoc(
      "gradsum.Error", "Any error of gradsum's. It names the operation and the cause.",
      PyExc_RuntimeError, nullptr);
  if (type == nullptr) throw nb::python_error();
  module.attr("Error") = nb::handle(type);
  nb::register_exception_translator(translate, type);
}

}  // namespace
}  // namespace gradsum::python

NB_MODULE(_core, module) {
  // An array that PyTorch or a daemon thread still holds at exit is no leak.
  nanobind::set_leak_warnings(false);
  module.attr("version") = GRADSUM_VERSION;
  gradsum::python::bind_error(module);
  gradsum::python::bind_arrays(module);
  gradsum::python::bind_kernels(module);
  gradsum::python::bind_worker(module);
}
