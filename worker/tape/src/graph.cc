#include "worker/tape/src/graph.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "core/src/layout.h"
#include "kernels/src/results.h"

namespace gradsum::detail {

Graph& Graph::of(std::span<const Value> values, std::string_view operation) {
  if (values.empty()) fail("{}: expected at least one value, got none", operation);
  for (const Value& value : values) {
    if (!value.graph_) fail("{}: expected a value from a tape, got an empty Value", operation);
    if (value.graph_ != values.front().graph_) {
      fail("{}: expected values from one tape, got a value from another tape", operation);
    }
  }
  return *values.front().graph_;
}

std::size_t Graph::index_of(const Value& value, std::string_view operation) const {
  if (&of({&value, 1}, operation) != this) {
    fail("{}: expected a value from this tape, got a value from another tape", operation);
  }
  return value.index_;
}

Tensor Graph::tensor(std::size_t index) {
  Node& node = nodes_[index];
  if (node.pull) {
    node.tensor = node.pull->get();
    node.pull.reset();
  }
  return node.tensor;
}

Value Graph::add(Node node) {
  Value value;
  value.graph_ = shared_from_this();
  value.index_ = nodes_.size();
  nodes_.push_back(std::move(node));
  return value;
}

void Graph::backward(std::size_t root) {
  const Tensor result = tensor(root);
  if (result.size() != 1) {
    fail("backward: expected a root with one element, got shape {}; sum it first",
         to_string(result.shape()));
  }
  if (!nodes_[root].wanted) {
    fail("backward: expected a root that depends on a leaf, got one made of constants");
  }
  // Every use of a node comes after it, so its parts are complete when the walk gets there.
  std::vector<std::vector<Gradient>> parts(root + 1);
  std::vector<Gradient> gradients(root + 1);
  parts[root].emplace_back(Tensor::full(result.shape(), 1, result.dtype(), result.device()));
  std::vector<bool> wanted;
  for (std::size_t index = root + 1; index-- > 0;) {
    const std::vector<Gradient> uses = std::move(parts[index]);
    if (uses.empty()) continue;
    const Node& node = nodes_[index];
    if (std::holds_alternative<PulledRows>(node.origin)) {
      gradients[index] = dense_sum(index, uses);
    } else if (node.operands.empty()) {
      gradients[index] = uses.size() == 1 ? uses.front() : add_n(uses, {.pool = pool_});
    } else {
      wanted.clear();
      for (const std::size_t operand : node.operands) wanted.push_back(nodes_[operand].wanted);
      std::vector<Gradient> shares = node.rule(dense_sum(index, uses), wanted);
      for (std::size_t i = 0; i < shares.size(); ++i) {
        if (wanted[i]) parts[node.operands[i]].push_back(std::move(shares[i]));
      }
    }
  }
  gradients_ = std::move(gradients);
  pushed_ = false;
}

Gradient Graph::gradient(std::size_t index, std::string_view operation) const {
  require_backward(operation);
  return index < gradients_.size() ? gradients_[index] : Gradient{};
}

void Graph::begin_push() {
  require_backward("push");
  if (std::exchange(pushed_, true)) {
    fail("push: expected one push for each backward(), got a second");
  }
}

Tensor Graph::dense_sum(std::size_t index, const std::vector<Gradient>& parts) const {
  const auto* only = parts.size() == 1 ? std::get_if<Tensor>(&parts.front()) : nullptr;
  if (only != nullptr) return *only;
  const Tensor& model = nodes_[index].tensor;
  return std::get<Tensor>(add_n(
      parts, {.out = new_result(model.shape(), model.dtype(), model.device()), .pool = pool_}));
}

void Graph::require_backward(std::string_view operation) const {
  if (gradients_.empty()) fail("{}: expected a backward() first, got none on this tape", operation);
}

Operation::Operation(std::string_view name, std::span<const Value> operands)
    : graph_(Graph::of(operands, name)) {
  for (const Value& value : operands) {
    operands_.push_back(graph_.index_of(value, name));
    inputs_.push_back(graph_.tensor(operands_.back()));
    require_on(inputs_.front().device(), inputs_.back(), name, "all values");
    if (inputs_.back().dtype() != inputs_.front().dtype()) {
      fail("{}: expected values of one dtype, got {} and {}", name,
           to_string(inputs_.front().dtype()), to_string(inputs_.back().dtype()));
    }
  }
}

Value Operation::record(Tensor result, Rule rule) const {
  const bool wanted = std::ranges::any_of(
      operands_, [&](std::size_t operand) { return graph_.nodes()[operand].wanted; });
  return graph_.add({.tensor = std::move(result),
                     .wanted = wanted,
                     .operands = operands_,
                     .rule = std::move(rule)});
}

}  // namespace gradsum::detail
