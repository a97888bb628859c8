#include <memory>

#include "python/src/bindings.h"
#include "python/src/options.h"
#include "python/src/session.h"
#include "worker/src/launch/launcher.h"
#include "worker/src/run.h"

namespace gradsum::python {
namespace {

/// Wraps the package's Rendezvous, or None, which must outlive the result. What it raises stays
/// set, for the translator.
std::optional<detail::Rendezvous> to_rendezvous(nb::handle source) {
  if (source.is_none()) return std::nullopt;
  const auto allgather = [source](const std::string& own, const std::function<void()>& meanwhile) {
    const nb::gil_scoped_acquire acquire;
    // A signal handler has raised during the work before this round.
    if (PyErr_Occurred() != nullptr) fail("run: interrupted");
    std::vector<std::string> all;
    try {
      const nb::object parts = source.attr("allgather")(nb::bytes(own.data(), own.size()),
                                                        nb::cpp_function([&] { meanwhile(); }));
      for (const nb::handle part : parts) all.push_back(to_path(nb::cast<nb::bytes>(part)));
    } catch (nb::python_error& error) {
      error.restore();
      fail("run: the ranks have not met");
    }
    return all;
  };
  return detail::Rendezvous{nb::cast<int>(source.attr("rank")), nb::cast<int>(source.attr("size")),
                            allgather};
}

RunOptions run_options(const char* operation, const nb::kwargs& keywords,
                       const Interrupter& interrupter) {
  const Keywords given(operation, keywords);
  auto options = job_options<RunOptions>(given);
  given.read("servers", options.servers).read("communicator", options.communicator);
  given.read("tcp_interface", options.tcp_interface).read("connect", options.connect);
  given.read("queue_bytes_max", options.queue_bytes_max);
  given.read("chunk_bytes_max", options.chunk_bytes_max);
  given.read("memory_bytes_max", options.memory_bytes_max);
  options.spill = given.path("spill");
  options.transport = given.choose("transport", "mpi", "tcp") ? Transport::tcp : Transport::mpi;
  options.interrupted = interrupter;
  detail::validate(options, operation);
  return options;
}

/// `main` returns why it failed, or None.
int run_job(const nb::callable& main, nb::handle meeting, const nb::kwargs& keywords) {
  const Interrupter interrupter;
  const RunOptions options = run_options("run", keywords, interrupter);
  const std::optional<detail::Rendezvous> rendezvous = to_rendezvous(meeting);
  const auto function = [&](Worker& worker) {
    const nb::gil_scoped_acquire acquire;
    const nb::object session = nb::cast(Session(worker, interrupter));
    const std::unique_ptr<Session, void (*)(Session*)> loan(
        nb::cast<Session*>(session), [](Session* lent) { lent->end_loan(); });
    const nb::object failure = main(session);
    if (!failure.is_none()) throw Error(nb::cast<std::string>(failure));
  };
  const int status = without_gil([&] { return detail::run_launch(options, rendezvous, function); });
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return status;
}

/// Gives a Session, or the job's exit status on a rank that has only served.
nb::object init_job(nb::handle meeting, const nb::kwargs& keywords) {
  const Interrupter interrupter;
  const RunOptions options = run_options("init", keywords, interrupter);
  const std::optional<detail::Rendezvous> rendezvous = to_rendezvous(meeting);
  try {
    auto joined = without_gil([&] { return detail::join_launch(options, rendezvous); });
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    if (const int* status = std::get_if<int>(&joined)) return nb::int_(*status);
    return nb::cast(Session(std::get<0>(std::move(joined)), interrupter));
  } catch (const Error& error) {
    // The library knows this call as run.
    std::string text = error.what();
    if (text.starts_with("run: ")) text = fmt::format("init{}", text.substr(text.find(':')));
    throw Error(text, Error::Kind::job_failed);
  }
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
  const Keywords given("local", keywords);
  given.read("threads", options.threads).read("memory_bytes_max", options.memory_bytes_max);
  options.spill = given.path("spill");
  return Session(local(options), Interrupter());
}

/// This process's rank and the number of processes, as far as a launcher has said them.
nb::tuple launcher_place() {
  const detail::Launcher launcher = detail::find_launcher().value_or(detail::Launcher());
  return nb::make_tuple(launcher.rank, launcher.size);
}

/// Makes the process's exit status 1, if it would have been 0.
void fail_at_exit() {
  const auto end = [](int status, void* /*nothing*/) {
    if (status == 0) exit_as_failed();
  };
  on_exit(end, nullptr);
}

}  // namespace

void bind_jobs(nb::module_& module) {
  module.def("run", run_job, nb::arg(), nb::arg().none(), nb::arg("options"));
  module.def("init", init_job, nb::arg().none(), nb::arg("options"));
  module.def("connect", connect_job).def("local", local_job);
  module.def("launcher_place", launcher_place).def("fail_at_exit", fail_at_exit);
}

}  // namespace gradsum::python
