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

/// By contents, as the caller may have refilled a buffer. `known` is valid as ids. Ids on a GPU
/// would have to cross the bus, which costs more than deduplicating them again.
bool same_ids(const Tensor& known, const Tensor& ids) {
  const auto numbers = [](const Tensor& tensor) {
    return tensor.astype(DType::int64).to_vector<std::int64_t>();
  };
  return !known.device().is_cuda() && !ids.device().is_cuda() && ids.defined() &&
         ids.dtype() == known.dtype() && ids.shape() == known.shape() &&
         numbers(ids) == numbers(known);
}

/// Tables that are pulled one after another with the same ids share a deduplication.
PulledRows rows_for(const Graph& graph, const Table& table, const Tensor& ids) {
  const auto* last =
      graph.nodes().empty() ? nullptr : std::get_if<PulledRows>(&graph.nodes().back().origin);
  if (last != nullptr && same_ids(last->ids, ids)) {
    return {.table = table, .ids = last->ids, .lookup = last->lookup};
  }
  Lookup lookup = table.lookup(ids);
  return {.table = table, .ids = ids.clone(), .lookup = std::move(lookup)};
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
  const PulledRows rows = rows_for(*graph_, table, ids);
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
  // Rules hand on shared, strided and read-only views, and the caller may write to the result.
  if (const auto* slices = std::get_if<IndexedSlices>(&found)) {
    return IndexedSlices(slices->ids().clone(), slices->values().clone(), slices->rows());
  }
  Tensor dense = std::get<Tensor>(found).clone();
  const auto* rows = std::get_if<PulledRows>(&node.origin);
  if (rows == nullptr) return dense;
  return IndexedSlices(rows->ids.clone(), dense, rows->table.options().rows);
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
