#include <memory>

#include "python/src/bindings.h"
#include "python/src/options.h"
#include "python/src/session.h"
#include "worker/src/launch/participant.h"

namespace gradsum::python {
namespace {

/// `main` returns why it failed, or None.
int run_job(const nb::callable& main, const nb::kwargs& keywords) {
  const Keywords given("run", keywords);
  auto options = job_options<RunOptions>(given);
  given.read("servers", options.servers).read("communicator", options.communicator);
  given.read("tcp_interface", options.tcp_interface).read("connect", options.connect);
  given.read("queue_bytes_max", options.queue_bytes_max);
  given.read("chunk_bytes_max", options.chunk_bytes_max);
  options.transport = given.choose("transport", "mpi", "tcp") ? Transport::tcp : Transport::mpi;
  const Interrupter interrupter;
  options.interrupted = interrupter;
  // run() would only print these errors.
  detail::validate(options, "run");
  const auto function = [&](Worker& worker) {
    const nb::gil_scoped_acquire acquire;
    const nb::object session = nb::cast(Session(worker, interrupter));
    const std::unique_ptr<Session, void (*)(Session*)> loan(
        nb::cast<Session*>(session), [](Session* lent) { lent->end_loan(); });
    const nb::object failure = main(session);
    if (!failure.is_none()) throw Error(nb::cast<std::string>(failure));
  };
  const int status = without_gil([&] { return run(options, function); });
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return status;
}

Session connect_job(const nb::kwargs& keywords) {
  const Keywords given("connect", keywords);
  auto options = job_options<ConnectOptions>(given);
  given.read("servers", options.servers).read("rank", options.rank).read("size", options.size);
  given.read("job", options.job);
  const Interrupter interrupter;
  options.interrupted = interrupter;
  return without_gil([&] { return Session(connect(options), interrupter); });
}

Session local_job(const nb::kwargs& keywords) {
  LocalOptions options;
  Keywords("local", keywords).read("threads", options.threads);
  return Session(local(options), Interrupter());
}

}  // namespace

void bind_jobs(nb::module_& module) {
  module.def("run", run_job).def("connect", connect_job).def("local", local_job);
}

}  // namespace gradsum::python
