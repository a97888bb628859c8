#include <gradsum/worker/reader.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include <utility>

#include "python/src/bindings.h"
#include "python/src/options.h"
#include "python/src/session.h"
#include "python/src/settings.h"

namespace gradsum::python {

void bind_reader(nb::module_& module) {
  nb::class_<Scan>(module, "Scan")
      .def(
          "next",
          [](Scan& self) {
            const std::optional<Scan::Batch> batch = self.next();
            return batch ? std::optional(std::pair(batch->ids, batch->rows)) : std::nullopt;
          },
          WithoutGil());

  nb::class_<TableReader> table(module, "TableReader");
  table.def("facts", [](const TableReader& self) {
    return nb::make_tuple(self.options().dim, self.options().rows,
                          std::string(to_string(self.options().wire)),
                          self.options().evict_after_steps);
  });
  table.def(
      "pull",
      [](const TableReader& self, const Tensor& ids, bool stored_only) {
        return stored_only ? self.pull_stored(ids) : self.pull(ids);
      },
      WithoutGil());
  table.def(
      "scan",
      [](const TableReader& self, std::int64_t batch_rows) {
        return self.scan(scan_options(batch_rows));
      },
      WithoutGil());
  table.def("step", &TableReader::step).def("stored_rows", &TableReader::stored_rows, WithoutGil());

  nb::class_<ParameterReader>(module, "ParameterReader")
      .def("pull", &ParameterReader::pull, WithoutGil())
      .def("shape", [](const ParameterReader& self) {
        return std::vector(self.options().shape.begin(), self.options().shape.end());
      });

  nb::class_<Reader>(module, "Reader")
      .def("checkpoint", [](const Reader& self) { return to_tuple(self.checkpoint()); })
      .def("runs", [](const Reader& self) { return self.checkpoint().runs; })
      .def("step", &Reader::step)
      .def("refresh", &Reader::refresh, WithoutGil())
      .def("tables", [](const Reader& self) { return self.tables(); })
      .def("parameters", [](const Reader& self) { return self.parameters(); })
      .def("table", &Reader::table, WithoutGil())
      .def("parameter", &Reader::parameter, WithoutGil())
      .def(
          "pull",
          [](const Reader& self, const std::vector<std::pair<TableReader, Tensor>>& pulls) {
            std::vector<TableReaderIds> views;
            views.reserve(pulls.size());
            for (const auto& [from, ids] : pulls) views.push_back({from, ids});
            return self.pull(views);
          },
          WithoutGil());
  module.def("attach", [](const nb::bytes& tls_ca_file, const nb::kwargs& keywords) {
    AttachOptions options = {.tls_ca_file = to_path(tls_ca_file), .interrupted = Interrupter()};
    const Keywords given("attach", keywords);
    given.read("servers", options.servers).read("job", options.job).read("token", options.token);
    given.read("timeout_ms", options.timeout_ms);
    return without_gil([&] { return attach(options); });
  });
  module.def("open", [](const nb::bytes& path) {
    return without_gil([folder = to_path(path)] { return gradsum::open(folder); });
  });
}

}  // namespace gradsum::python
