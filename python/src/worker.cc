#include <nanobind/stl/pair.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <thread>
#include <utility>

#include "python/src/bindings.h"
#include "python/src/options.h"
#include "worker/src/access.h"
#include "worker/src/collectives/collectives.h"
#include "worker/src/launch/participant.h"

namespace gradsum::python {
namespace {

/// A worker that run() lends, or one that it owns.
class Session {
 public:
  explicit Session(Worker& lent) : worker_(&lent) {}
  explicit Session(Worker&& made)
      : owned_(std::make_unique<Worker>(std::move(made))), worker_(owned_.get()) {}
  Session(Session&&) noexcept = default;
  /// A forked child has none of the worker's threads, and must not leave in its parent's name.
  ~Session() {
    if (getpid() != process_) static_cast<void>(owned_.release());
  }

  Worker* operator->() const {
    if (worker_ == nullptr) fail("worker: it has left its job");
    return worker_;
  }
  template <class Value>
  auto allreduce(const Value& value, bool mean, bool of_step) const {
    return detail::allreduce(detail::WorkerAccess::job(*operator->()), value,
                             mean ? Reduce::mean : Reduce::sum,
                             of_step ? detail::Caches::keep : detail::Caches::empty);
  }
  void end_loan() { worker_ = nullptr; }

  /// Fails the job, which a Worker does when an exception destroys it. A lent one is left to run().
  void abandon() {
    worker_ = nullptr;
    try {
      const std::unique_ptr<Worker> doomed = std::move(owned_);
      throw Error("abandoned");
    } catch (const Error&) {
      return;
    }
  }

  /// Leaves when the process exits with status 0, and otherwise fails the job. Python tells its own
  /// exit handlers nothing of the status.
  void end_with_process() {
    const auto end = [](int status, void* kept) {
      // The exiting thread's thread-local objects are gone, and so is Python, which only that
      // thread would ask about signals.
      std::thread([&] {
        const std::unique_ptr<Session> session(static_cast<Session*>(kept));
        if (status != 0) session->abandon();
      }).join();
    };
    on_exit(end, new Session(std::move(*this)));
    worker_ = nullptr;
  }

 private:
  std::unique_ptr<Worker> owned_;
  Worker* worker_;
  pid_t process_ = getpid();
};

template <class Function>
auto without_gil(const Function& function) {
  const ReleasedGil released;
  return function();
}

/// Runs Python's signal handlers during a wait. One's exception stays set, for the translator.
std::function<bool()> signal_check() {
  const nb::object main_thread = nb::module_::import_("threading").attr("main_thread")();
  return [main = nb::cast<unsigned long>(main_thread.attr("ident"))] {
    if (PyThread_get_thread_ident() != main) return false;
    const nb::gil_scoped_acquire acquire;
    return PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
  };
}

/// `main` returns why it failed, or None.
int run_job(const nb::callable& main, const nb::kwargs& keywords) {
  const Keywords given("run", keywords);
  auto options = job_options<RunOptions>(given);
  given.read("servers", options.servers).read("communicator", options.communicator);
  given.read("tcp_interface", options.tcp_interface).read("connect", options.connect);
  given.read("queue_bytes_max", options.queue_bytes_max);
  given.read("chunk_bytes_max", options.chunk_bytes_max);
  options.transport = given.choose("transport", "mpi", "tcp") ? Transport::tcp : Transport::mpi;
  options.interrupted = signal_check();
  // run() would only print these errors.
  detail::validate(options, "run");
  const auto function = [&](Worker& worker) {
    const nb::gil_scoped_acquire acquire;
    const nb::object session = nb::cast(Session(worker));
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
  options.interrupted = signal_check();
  return without_gil([&] { return Session(connect(options)); });
}

Session local_job(const nb::kwargs& keywords) {
  LocalOptions options;
  Keywords("local", keywords).read("threads", options.threads);
  return Session(local(options));
}

Table declare_table(const Session& self, const nb::kwargs& keywords) {
  const Keywords given("table", keywords);
  auto options = variable_options<TableOptions>(given);
  given.read("dim", options.dim).read("rows", options.rows).read("storage", options.storage);
  given.read("min_count", options.min_count).read("cache_rows", options.cache_rows);
  given.read("evict_after_steps", options.evict_after_steps);
  return without_gil([&] { return self->table(options); });
}

Parameter declare_parameter(const Session& self, int gpu, std::uintptr_t stream,
                            const nb::kwargs& keywords) {
  const Keywords given("parameter", keywords);
  auto options = variable_options<ParameterOptions>(given);
  std::vector<std::int64_t> sizes;
  given.read("shape", sizes).read("replicated", options.replicated);
  options.shape = Shape(sizes);
  if (gpu >= 0) options.device = Device::cuda(gpu, reinterpret_cast<void*>(stream));
  return without_gil([&] { return self->parameter(options); });
}

nb::tuple read_counters(const Session& self) {
  const Counters counters = without_gil([&] { return self->counters(); });
  const nb::dict tables;
  for (const TableCounters& table : counters.tables) {
    tables[nb::cast(table.name)] =
        nb::make_tuple(table.pulled_ids, table.pulled_distinct, table.pushed_ids,
                       table.pushed_distinct, table.cache_hits);
  }
  nb::list shards;
  for (const ShardCounters& shard : counters.shards) {
    nb::list parts;
    for (const PartCounters& part : shard.tables) {
      parts.append(nb::make_tuple(part.rows, part.waiting_ids, part.evicted_rows, part.memory_bytes,
                                  part.pulled_rows, part.pushed_rows, part.pulled_bytes,
                                  part.pushed_bytes));
    }
    nb::list workers;
    for (const WaitCounters& worker : shard.workers) {
      workers.append(nb::make_tuple(worker.steps_last, worker.waited_for_ns));
    }
    shards.append(nb::make_tuple(shard.steps, shard.step_ns, shard.step_ns_max, shard.apply_ns,
                                 parts, workers));
  }
  return nb::make_tuple(tables, shards);
}

void bind_checkpoints(nb::class_<Session>& session) {
  session.def("save", [](const Session& self, const nb::bytes& path, const nb::kwargs& keywords) {
    SaveOptions options;
    const Keywords given("save", keywords);
    given.read("incremental", options.incremental).read("keep", options.keep);
    given.read("metadata", options.metadata);
    without_gil([&, folder = to_path(path)] { self->save(folder, options); });
  });
  session.def("load", [](const Session& self, const nb::bytes& path) {
    const Checkpoint loaded = without_gil([&, at = to_path(path)] { return self->load(at); });
    return std::pair(loaded.step, loaded.metadata);
  });
  session.def("find_checkpoint", [](const Session& self, const nb::bytes& path) {
    const auto found = without_gil([&, at = to_path(path)] { return self->find_checkpoint(at); });
    return found ? std::optional(std::pair(found->step, found->metadata)) : std::nullopt;
  });
}

void bind_session(nb::module_& module) {
  nb::class_<Session> session(module, "Session");
  const auto def = [&](const char* name, auto method) { session.def(name, method, WithoutGil()); };
  def("rank", [](const Session& self) { return self->rank(); });
  def("size", [](const Session& self) { return self->size(); });
  def("threads", [](const Session& self) { return self->pool().size(); });
  def("gpu", [](const Session& self) { return self->cuda().index(); });
  def("step", [](const Session& self) { self->step(); });
  def("steps", [](const Session& self) { return self->steps(); });
  def("close", [](const Session& self) { self->close(); });
  def("abandon", &Session::abandon);
  def("end_with_process", &Session::end_with_process);
  def("allreduce", &Session::allreduce<std::vector<Tensor>>);
  def("allreduce_slices", &Session::allreduce<IndexedSlices>);
  def("broadcast",
      [](const Session& self, const Tensor& tensor, int root) { self->broadcast(tensor, root); });
  session.def("table", declare_table).def("parameter", declare_parameter);
  session.def("counters", read_counters);
  bind_checkpoints(session);
}

using Ids = std::variant<Tensor, Lookup>;

IdView view(const Ids& ids) {
  return std::visit([](const auto& held) { return IdView(held); }, ids);
}

/// `flat` is for a list of floats, whose shape is not checked.
FloatView view(const Tensor& values, bool flat) {
  if (!flat) return values;
  return std::span(values.data<const float>(), static_cast<std::size_t>(values.size()));
}

void bind_handles(nb::module_& module) {
  const nb::class_<Lookup> lookup(module, "Lookup");
  nb::class_<Future>(module, "Future").def("get", &Future::get, WithoutGil());

  nb::class_<Table> table(module, "Table");
  const auto def = [](auto& type, const char* name, auto method) {
    type.def(name, method, WithoutGil());
  };
  def(table, "lookup", [](const Table& self, const Tensor& ids) { return self.lookup(ids); });
  def(table, "pull", [](const Table& self, const Ids& ids) { return self.pull_async(view(ids)); });
  def(table, "push", [](const Table& self, const Ids& ids, const Tensor& gradients, bool flat) {
    self.push(view(ids), view(gradients, flat));
  });
  def(table, "push_slices", nb::overload_cast<const IndexedSlices&>(&Table::push, nb::const_));
  def(table, "push_dense", nb::overload_cast<const Tensor&>(&Table::push, nb::const_));
  def(table, "assign", [](const Table& self, const Ids& ids, const Tensor& rows, bool flat) {
    self.assign(view(ids), view(rows, flat));
  });
  def(table, "set_lr", &Table::set_lr);

  nb::class_<Parameter> parameter(module, "Parameter");
  def(parameter, "pull", &Parameter::pull_async);
  def(parameter, "push", [](const Parameter& self, const Tensor& gradient, bool flat) {
    self.push(view(gradient, flat));
  });
  def(parameter, "set_lr", &Parameter::set_lr);
}

}  // namespace

void bind_worker(nb::module_& module) {
  bind_handles(module);
  bind_session(module);
  module.def("run", run_job).def("connect", connect_job).def("local", local_job);
}

}  // namespace gradsum::python
