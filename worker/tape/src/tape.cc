#include <gradsum/tape/tape.h>

#include "core/src/dtypes.h"
#include "core/src/fail.h"
#include "core/src/layout.h"
#include "worker/tape/src/graph.h"

namespace gradsum {
namespace {

using detail::Graph;
using detail::Node;
using detail::PulledRows;

const Tensor& checked_input(const Tensor& tensor, std::string_view operation) {
  require_defined(tensor, operation, "the input");
  if (!is_real_float(tensor.dtype())) {
    fail("{}: expected a real float dtype, got {}", operation, to_string(tensor.dtype()));
  }
  return tensor;
}

/// Tables that are pulled one after another with the same ids share a deduplication.
Lookup lookup_for(const Graph& graph, const Table& table, const Tensor& ids) {
  const auto* last =
      graph.nodes().empty() ? nullptr : std::get_if<PulledRows>(&graph.nodes().back().origin);
  return last != nullptr && same_elements(last->ids, ids) ? last->lookup : table.lookup(ids);
}

}  // namespace

Tensor Value::tensor() const { return detail::Operation("tensor", {*this})[0]; }

Tape::Tape(ThreadPool* pool) : graph_(std::make_shared<Graph>(pool)) {}

Value Tape::leaf(const Tensor& tensor) const {
  return graph_->add({.tensor = checked_input(tensor, "leaf"), .wanted = true});
}

Value Tape::constant(const Tensor& tensor) const {
  return graph_->add({.tensor = checked_input(tensor, "constant")});
}

Value Tape::pull(const Parameter& parameter) const {
  return graph_->add({.pull = parameter.pull_async(), .origin = parameter, .wanted = true});
}

Value Tape::pull(const Table& table, const Tensor& ids) const {
  const PulledRows rows{.table = table, .ids = ids, .lookup = lookup_for(*graph_, table, ids)};
  return graph_->add({.pull = table.pull_async(rows.lookup), .origin = rows, .wanted = true});
}

void Tape::backward(const Value& root) const {
  graph_->backward(graph_->index_of(root, "backward"));
}

Gradient Tape::gradient(const Value& leaf) const {
  const std::size_t index = graph_->index_of(leaf, "gradient");
  const Node& node = graph_->nodes()[index];
  if (!node.wanted || !node.operands.empty()) {
    fail("gradient: expected a leaf or a pull, got {}",
         node.operands.empty() ? "a constant" : "the result of an operation");
  }
  Gradient found = graph_->gradient(index, "gradient");
  if (detail::is_absent(found)) return found;
  // Rules hand on strided and broadcast views, which would surprise a caller of data().
  if (const auto* slices = std::get_if<IndexedSlices>(&found)) {
    return IndexedSlices(slices->ids(), slices->values().contiguous(), slices->rows());
  }
  const Tensor dense = std::get<Tensor>(found).contiguous();
  const auto* rows = std::get_if<PulledRows>(&node.origin);
  if (rows == nullptr) return dense;
  return IndexedSlices(rows->ids, dense, rows->table.options().rows);
}

void Tape::push() const {
  graph_->begin_push();
  for (std::size_t index = 0; index < graph_->nodes().size(); ++index) {
    const Gradient found = graph_->gradient(index, "push");
    if (detail::is_absent(found)) continue;
    const detail::Origin& origin = graph_->nodes()[index].origin;
    if (const auto* rows = std::get_if<PulledRows>(&origin)) {
      rows->table.push(rows->lookup, std::get<Tensor>(found));
    } else if (const auto* parameter = std::get_if<Parameter>(&origin)) {
      parameter->push(graph_->dense_sum(index, {found}));
    }
  }
}

}  // namespace gradsum
