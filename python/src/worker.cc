#include <nanobind/stl/pair.h>

#include <algorithm>
#include <utility>

#include "core/src/gpu/runtime.h"
#include "python/src/bindings.h"
#include "python/src/options.h"
#include "python/src/session.h"
#include "python/src/settings.h"
#include "worker/src/collectives/buckets.h"
#include "worker/src/gpu/gpu_table.h"
#include "worker/src/saves.h"
#include "worker/src/table_state.h"

namespace gradsum::python {
namespace {

TableOptions table_options(const nb::kwargs& keywords) {
  const Keywords given("table", keywords);
  auto options = variable_options<TableOptions>(given);
  given.read("dim", options.dim).read("rows", options.rows).read("storage", options.storage);
  given.read("min_count", options.min_count).read("cache_rows", options.cache_rows);
  given.read("evict_after_steps", options.evict_after_steps);
  int gpu = -1;
  given.read("gpu", gpu).read("device_bytes_max", options.device_bytes_max);
  if (gpu >= 0) options.device = Device::cuda(gpu);
  return options;
}

Table declare_table(const Session& self, const nb::kwargs& keywords) {
  return without_gil([&, options = table_options(keywords)] { return self->table(options); });
}

/// Declares a table, and tells whether a load has brought its rows. Nothing if the name is in use.
std::optional<std::pair<Table, bool>> claim_table(const Session& self, bool any_optimizer,
                                                  const nb::kwargs& keywords) {
  const TableOptions options = table_options(keywords);
  const auto variables = self.job().variables();
  const auto known = std::ranges::find(variables, options.name, &detail::Variable::name);
  const bool loaded = known != variables.end();
  if (loaded && !(*known)->inherited()) return std::nullopt;
  if (loaded && any_optimizer) (*known)->allow_any_optimizer();
  const Table table = without_gil([&] { return self->table(options); });
  if (any_optimizer) detail::TableState::of(table)->allow_any_optimizer();
  return std::pair(table, loaded);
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
                       table.pushed_distinct, table.cache_hits, table.prefetch_hits);
  }
  nb::list shards;
  for (const ShardCounters& shard : counters.shards) {
    nb::list parts;
    for (const PartCounters& part : shard.tables) {
      const DiskCounters& disk = part.disk;
      parts.append(nb::make_tuple(
          part.rows, part.waiting_ids, part.evicted_rows, part.memory_bytes, part.pulled_rows,
          part.pushed_rows, part.pulled_bytes, part.pushed_bytes, part.device_bytes,
          nb::make_tuple(disk.rows, disk.file_bytes, disk.hits, disk.misses, disk.read_bytes,
                         disk.written_bytes, disk.wait_ns)));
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
  const auto read_options = [](const nb::kwargs& keywords) {
    SaveOptions options;
    const Keywords given("save", keywords);
    given.read("incremental", options.incremental).read("keep", options.keep);
    given.read("metadata", options.metadata);
    return options;
  };
  session.def("save", [=](const Session& self, const nb::bytes& path, const nb::kwargs& keywords) {
    without_gil(
        [&, at = to_path(path), options = read_options(keywords)] { self->save(at, options); });
  });
  session.def("save_async",
              [=](const Session& self, const nb::bytes& path, const nb::kwargs& keywords) {
                return without_gil([&, at = to_path(path), options = read_options(keywords)] {
                  return self->save_async(at, options);
                });
              });
  session.def(
      "finish_saves",
      [](const Session& self) {
        if (self.job().node().failure()) return;
        self.job().saves().finish();
        if (const std::optional<Error> failure = self.job().saves().take_failure("close"))
          throw Error(*failure);
      },
      WithoutGil());
  session.def("load", [](const Session& self, const nb::bytes& path, const nb::kwargs& keywords) {
    LoadOptions options;
    Keywords("load", keywords).read("fresh_optimizers", options.fresh_optimizers);
    return to_tuple(without_gil([&, at = to_path(path)] { return self->load(at, options); }));
  });
  session.def("find_checkpoint", [](const Session& self, const nb::bytes& path) {
    const auto found = without_gil([&, at = to_path(path)] { return self->find_checkpoint(at); });
    return found ? std::optional(to_tuple(*found)) : std::nullopt;
  });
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

void bind_session(nb::module_& module) {
  nb::class_<Session> session(module, "Session");
  const auto def = [&](const char* name, auto method) { session.def(name, method, WithoutGil()); };
  def("rank", [](const Session& self) { return self->rank(); });
  def("size", [](const Session& self) { return self->size(); });
  def("threads", [](const Session& self) { return self->pool().size(); });
  def("gpu", [](const Session& self) { return self->cuda().index(); });
  def("step", [](const Session& self) { self->step(); });
  def("finish_steps", &Session::finish_steps);
  def("steps", [](const Session& self) { return self->steps(); });
  def("runs_for_stamp", [](const Session& self) {
    self.job().saves().note_kept_apart("the state_dict of its PyTorch model");
    return self.job().runs();
  });
  def("await_gpu", [](const Session& self) { self.job().late_checks().run(true); });
  def("close", &Session::close);
  def("has_pushes", &Session::has_pushes);
  def("interrupt", &Session::interrupt);
  def("abandon", &Session::abandon);
  def("end_with_process", &Session::end_with_process);
  def("allreduce", &Session::allreduce);
  def("allreduce_slices", &Session::allreduce_slices);
  nb::class_<detail::BucketSums>(module, "BucketSums")
      .def("finish", &detail::BucketSums::finish, WithoutGil());
  def("offer_sums",
      [](const Session& self, const std::string& purpose, const std::vector<Tensor>& tensors) {
        return detail::BucketSums::offer(self.job(), purpose, tensors);
      });
  def("own_gpu",
      [](const Session& self) { return self.job().local_rank() % gpu::runtime().count(); });
  def("suits_gpu_tables", [](const Session& self) { return !detail::gpu_obstacle(self.job()); });
  def("broadcast",
      [](const Session& self, const Tensor& tensor, int root) { self->broadcast(tensor, root); });
  session.def("table", declare_table).def("parameter", declare_parameter);
  session.def("claim_table", claim_table).def("counters", read_counters);
  def("pull", [](const Session& self, const std::vector<std::pair<Table, Ids>>& pulls) {
    std::vector<TableIds> views;
    views.reserve(pulls.size());
    for (const auto& [table, ids] : pulls) views.push_back({table, view(ids)});
    return self->pull(views);
  });
  bind_checkpoints(session);
}

void bind_handles(nb::module_& module) {
  const nb::class_<Lookup> lookup(module, "Lookup");
  nb::class_<Future>(module, "Future")
      .def(
          "get",
          [](const Future& self, const Tensor& out) {
            return detail::FutureState::of(self).get(out);
          },
          WithoutGil());

  nb::class_<Saving>(module, "Saving")
      .def("step", &Saving::step)
      .def("done", &Saving::done, WithoutGil())
      .def("get", &Saving::get, WithoutGil());

  nb::class_<Table> table(module, "Table");
  const auto def = [](auto& type, const char* name, auto method) {
    type.def(name, method, WithoutGil());
  };
  def(table, "lookup", [](const Table& self, const Tensor& ids) { return self.lookup(ids); });
  def(table, "prefetch",
      [](const Table& self, const Ids& ids) { return self.prefetch(view(ids)); });
  def(table, "pull", [](const Table& self, const Ids& ids) { return self.pull_async(view(ids)); });
  def(table, "push", [](const Table& self, const Ids& ids, const Tensor& gradients, bool flat) {
    self.push(view(ids), view(gradients, flat));
  });
  def(table, "push_slices", nb::overload_cast<const IndexedSlices&>(&Table::push, nb::const_));
  def(table, "push_dense", nb::overload_cast<const Tensor&>(&Table::push, nb::const_));
  def(table, "assign", [](const Table& self, const Ids& ids, const Tensor& rows, bool flat) {
    self.assign(view(ids), view(rows, flat));
  });
  def(table, "erase", [](const Table& self, const Ids& ids) { self.erase(view(ids)); });
  def(table, "scan", [](const Table& self, std::int64_t batch_rows) {
    return self.scan(scan_options(batch_rows));
  });
  def(table, "set_lr", &Table::set_lr);
  table.def("settings", [](const Table& self) { return settings_of(self.options()); });

  nb::class_<Parameter> parameter(module, "Parameter");
  def(parameter, "pull", &Parameter::pull_async);
  def(parameter, "push", [](const Parameter& self, const Tensor& gradient, bool flat) {
    self.push(view(gradient, flat));
  });
  def(parameter, "set_lr", &Parameter::set_lr);
  parameter.def("settings", [](const Parameter& self) { return settings_of(self.options()); });
}

}  // namespace

void bind_worker(nb::module_& module) {
  bind_handles(module);
  bind_session(module);
}

}  // namespace gradsum::python
