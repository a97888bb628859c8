#pragma once

#include <gradsum/tape/tape.h>

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace gradsum::detail {

/// The gradient of each operand, given that of the result. Those that are not `wanted` may be
/// absent. A rule holds tensors and never a Value, which would keep its own tape alive.
using Rule =
    std::function<std::vector<Gradient>(const Tensor& gradient, const std::vector<bool>& wanted)>;

/// Where a pulled leaf came from, and so where its gradient goes.
struct PulledRows {
  Table table;
  Tensor ids;
  Lookup lookup;
};
using Origin = std::variant<std::monostate, Parameter, PulledRows>;

struct Node {
  /// Absent until `pull` has been waited for.
  Tensor tensor{};
  std::optional<Future> pull{};
  Origin origin{};
  /// Whether it is a leaf or depends on one.
  bool wanted = false;
  /// Earlier nodes; none for a leaf or a constant.
  std::vector<std::size_t> operands{};
  Rule rule{};
};

/// The nodes of a tape in the order of their making, which is an order of their dependencies.
class Graph : public std::enable_shared_from_this<Graph> {
 public:
  explicit Graph(ThreadPool* pool) : pool_(pool) {}

  /// Throws Error unless there are values, and all are on one tape.
  static Graph& of(std::span<const Value> values, std::string_view operation);
  /// Throws Error unless `value` is on this tape.
  std::size_t index_of(const Value& value, std::string_view operation) const;

  ThreadPool* pool() const { return pool_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  Tensor tensor(std::size_t index);

  Value add(Node node);

  void backward(std::size_t root);
  /// That of a leaf in the latest backward(), in the leaf's own shape or as slices of it.
  Gradient gradient(std::size_t index, std::string_view operation) const;
  /// Throws Error unless there has been a backward() since the last call.
  void begin_push();

  /// The sum of `parts`, which are gradients of the node, as one dense tensor.
  Tensor dense_sum(std::size_t index, const std::vector<Gradient>& parts) const;

 private:
  void require_backward(std::string_view operation) const;

  ThreadPool* pool_;
  std::vector<Node> nodes_;
  /// One for each node up to the root; empty before backward().
  std::vector<Gradient> gradients_;
  bool pushed_ = false;
};

/// An operation on its way to the tape: it checks and reads the operands, then records the result.
class Operation {
 public:
  Operation(std::string_view name, std::span<const Value> operands);
  Operation(std::string_view name, std::initializer_list<Value> operands)
      : Operation(name, std::span(operands.begin(), operands.size())) {}

  const std::vector<Tensor>& inputs() const { return inputs_; }
  const Tensor& operator[](std::size_t operand) const { return inputs_[operand]; }
  ThreadPool* pool() const { return graph_.pool(); }

  Value record(Tensor result, Rule rule) const;

 private:
  Graph& graph_;
  std::vector<std::size_t> operands_;
  std::vector<Tensor> inputs_;
};

inline bool is_absent(const Gradient& gradient) {
  const auto* dense = std::get_if<Tensor>(&gradient);
  return dense != nullptr && !dense->defined();
}

}  // namespace gradsum::detail
