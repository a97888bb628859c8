#include <gradsum/core/error.h>

#include <cstring>
#include <string>

#include "python/src/bindings.h"

namespace gradsum::python {
namespace {

/// The subclasses of gradsum.Error. They last as long as the process.
struct ErrorTypes {
  PyObject* refused;
  PyObject* job_failed;
};

void translate(const std::exception_ptr& thrown, void* payload) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // A signal handler's exception, such as KeyboardInterrupt, is why the wait has failed.
    if (PyErr_Occurred() != nullptr) return;
    // A message may quote a path that is not UTF-8.
    const auto bytes = static_cast<Py_ssize_t>(std::strlen(error.what()));
    const nb::object text = nb::steal(PyUnicode_DecodeUTF8(error.what(), bytes, "replace"));
    const auto& types = *static_cast<const ErrorTypes*>(payload);
    PyObject* type = error.kind() == Error::Kind::refused ? types.refused : types.job_failed;
    if (text.is_valid()) PyErr_SetObject(type, text.ptr());
  }
}

void bind_errors(nb::module_& module) {
  const auto add = [&](const std::string& name, PyObject* base, const char* doc) {
    PyObject* type = PyErr_NewExceptionWithDoc(("gradsum." + name).c_str(), doc, base, nullptr);
    if (type == nullptr) throw nb::python_error();
    module.attr(name.c_str()) = nb::handle(type);
    return type;
  };
  PyObject* base = add("Error", PyExc_RuntimeError,
                       "A RefusedError or a JobFailedError. It names the operation and the cause.");
  static ErrorTypes types = {
      .refused = add("RefusedError", base, "The call has changed nothing, and the job can go on."),
      .job_failed = add("JobFailedError", base, "The job is over, or could not begin.")};
  nb::register_exception_translator(translate, &types);
}

}  // namespace
}  // namespace gradsum::python

NB_MODULE(_core, module) {
  // An array that PyTorch or a daemon thread still holds at exit is no leak.
  nanobind::set_leak_warnings(false);
  module.attr("version") = GRADSUM_VERSION;
  gradsum::python::bind_errors(module);
  gradsum::python::bind_arrays(module);
  gradsum::python::bind_kernels(module);
  gradsum::python::bind_reader(module);
  gradsum::python::bind_worker(module);
  gradsum::python::bind_jobs(module);
  gradsum::python::bind_torch(module);
}
