// What gradsum.torch needs beyond the public calls.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <utility>

#include "core/src/ids.h"
#include "kernels/src/update_rule.h"
#include "python/src/bindings.h"
#include "python/src/gpu_bags.h"
#include "python/src/layers.h"
#include "python/src/options.h"
#include "worker/src/gpu/gpu_table.h"

namespace gradsum::python {
namespace {

using detail::TableState;

Optimizer optimizer_in(const Keywords& given) {
  Optimizer optimizer;
  given.read("optimizer", optimizer);
  validate(optimizer, "step");
  return optimizer;
}

void redefine(const Table& table, bool sends, const nb::kwargs& keywords) {
  const Keywords given("optimizer", keywords);
  TableState& state = *TableState::of(table);
  ps::Redefine change = {.table = state.number(), .optimizer = optimizer_in(given)};
  given.read("steps", change.optimizer_steps);
  if (keywords.contains("init"))
    given.read("init", change.init.emplace()).read("seed", change.seed);
  without_gil([&] { state.redefine(change, sends); });
}

void bind_storage(nb::module_& module) {
  module.def("redefine", redefine);
  module.def("set_optimizer", [](const std::vector<Table>& tables, const nb::kwargs& keywords) {
    const Optimizer optimizer = optimizer_in(Keywords("step", keywords));
    for (const Table& table : tables) TableState::of(table)->set_optimizer(optimizer);
  });
  module.def(
      "read_stored",
      [](const Table& table, const Tensor& ids) {
        const auto stored = TableState::of(table)->read_stored(widen_ids(ids, "read").contiguous());
        return std::pair(stored.rows, stored.optimizer_steps);
      },
      WithoutGil());
  module.def(
      "assign_stored",
      [](const Table& table, const Tensor& ids, const Tensor& rows) {
        TableState::of(table)->assign(ids, rows, true);
      },
      WithoutGil());
  module.def(
      "spans_host",
      [](const Table& table) {
        const TableState& state = *TableState::of(table);
        return state.on_gpu() == nullptr || state.on_gpu()->spans_host(*state.job());
      },
      WithoutGil());
  module.def("is_first_value", [](const Table& table, std::int64_t id, const Tensor& row) {
    return is_first_value(table.options(), id, detail::share(row.contiguous()).span());
  });
}

void bind_gradients(nb::module_& module) {
  nb::class_<HeldGradient>(module, "HeldGradient")
      .def("__init__",
           [](HeldGradient* self, const Table& table, const Tensor& ids, const Tensor& rows) {
             const TablePointer& state = TableState::of(table);
             new (self) HeldGradient{state, state->sum(state->look_up(ids, "backward"), rows)};
           })
      .def(
          "ids",
          [](HeldGradient& self) {
            const std::shared_ptr<detail::LookupState>& lookup = self.on_host().lookup;
            const std::span<const std::int64_t> ids = lookup->grouping.distinct();
            return Tensor::borrow(ids.data(), {std::ssize(ids)}, DType::int64, {.owner = lookup});
          },
          WithoutGil())
      .def(
          "values",
          [](HeldGradient& self) {
            const std::int64_t count = std::ssize(self.on_host().lookup->grouping.distinct());
            return detail::view(self.on_host().sums, {count, self.table->options().dim});
          },
          WithoutGil())
      .def("values_on_gpu", &HeldGradient::values_on_gpu, WithoutGil())
      .def("with_values", &HeldGradient::with_values, WithoutGil());
  using Gradients = std::vector<HeldGradient>;
  module.def(
      "merge",
      [](const Gradients& gradients) {
        if (gradients.empty()) fail("gradient: expected something to add up");
        return merge(gradients);
      },
      WithoutGil());
  module.def(
      "check_all", [](const Gradients& gradients) { check_all(gradients); }, WithoutGil());
  module.def(
      "push_all", [](const Gradients& gradients) { push_all(gradients); }, WithoutGil());
}

void bind_passes(nb::module_& module) {
  nb::class_<EmbeddingPass>(module, "EmbeddingPass")
      .def("backward", &EmbeddingPass::backward, WithoutGil());
  module.def(
      "embed",
      [](const Table& table, const Tensor& ids, std::optional<std::int64_t> padding,
         const Tensor& out) {
        EmbeddingPass pass(TableState::of(table), ids, padding);
        Tensor rows = pass.forward(out);
        return std::pair(std::move(pass), std::move(rows));
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), WithoutGil());

  using Described = std::tuple<Table, std::vector<std::size_t>, bool, std::optional<std::int64_t>>;
  struct BagTables {
    std::vector<BagTable> tables;
  };
  nb::class_<BagTables>(module, "BagTables")
      .def("__init__", [](BagTables* self, const std::vector<Described>& tables) {
        BagTables made;
        for (const auto& [table, features, mean, padding] : tables)
          made.tables.push_back({TableState::of(table), features, mean, padding});
        new (self) BagTables(std::move(made));
      });
  nb::class_<BagPass>(module, "BagPass").def("backward", &BagPass::backward, WithoutGil());
  nb::class_<GpuBagPass>(module, "GpuBagPass").def("backward", &GpuBagPass::backward, WithoutGil());
  module.def(
      "pool",
      [](const BagTables& all, const Tensor& ids, const Tensor& offsets, const Tensor& weights,
         std::size_t features, std::size_t bags, std::vector<std::int64_t> feature_bounds,
         const Tensor& out) -> std::pair<std::variant<BagPass, GpuBagPass>, Tensor> {
        const BagBatch batch = checked_bags(
            all.tables, {ids, offsets, weights, features, bags, std::move(feature_bounds)});
        if (GpuBagPass::is_needed(all.tables, batch)) {
          GpuBagPass pass(all.tables, batch);
          Tensor rows = pass.forward(out);
          return {std::move(pass), std::move(rows)};
        }
        BagPass pass(all.tables, batch);
        Tensor rows = pass.forward();
        return {std::move(pass), std::move(rows)};
      },
      WithoutGil());
}

}  // namespace

void bind_torch(nb::module_& module) {
  bind_storage(module);
  bind_gradients(module);
  bind_passes(module);
}

}  // namespace gradsum::python
