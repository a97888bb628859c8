#include <gradsum/kernels/sparse.h>
#include <gradsum/tape/tape.h>

#include "core/src/fail.h"
#include "worker/tape/src/graph.h"
#include "worker/tape/src/pointwise.h"

namespace gradsum {
namespace {

using detail::Operation;

/// For a function whose slope follows from its result.
Value activate(const Operation& in, Tensor (*forward)(const Tensor&, ThreadPool*),
               Tensor (*backward)(const Tensor&, const Tensor&, ThreadPool*)) {
  const Tensor result = forward(in[0], in.pool());
  return in.record(result, [=, pool = in.pool()](const Tensor& gradient, const auto& /*wanted*/) {
    return std::vector<Gradient>{backward(gradient, result, pool)};
  });
}

/// Scores of shape (n, 1) would broadcast against targets of shape (n) without a sign of trouble.
Operation loss_operands(std::string_view name, const Value& scores, const Value& targets) {
  Operation in(name, {scores, targets});
  if (in[0].shape() != in[1].shape()) {
    fail("{}: expected targets in the scores' shape {}, got {}", name, to_string(in[0].shape()),
         to_string(in[1].shape()));
  }
  return in;
}

}  // namespace

Value gather(const Value& table, const Tensor& ids) {
  const Operation in("gather", {table});
  return in.record(gather(in[0], ids, {.pool = in.pool()}),
                   [ids, shape = in[0].shape()](const Tensor& gradient, const auto& /*wanted*/) {
                     return std::vector<Gradient>{IndexedSlices(ids, gradient, shape[0])};
                   });
}

Value pooled_lookup(const Value& table, const Bags& bags) {
  const Operation in("pooled_lookup", {table});
  return in.record(
      pooled_lookup(in[0], bags, {.pool = in.pool()}),
      [bags, shape = in[0].shape(), pool = in.pool()](const Tensor& gradient,
                                                      const auto& /*wanted*/) {
        return std::vector<Gradient>{pooled_lookup_backward(gradient, bags, shape[0], pool)};
      });
}

Value relu(const Value& value) {
  return activate(Operation("relu", {value}), pointwise::relu, pointwise::relu_backward);
}

Value sigmoid(const Value& value) {
  return activate(Operation("sigmoid", {value}), pointwise::sigmoid, pointwise::sigmoid_backward);
}

Value logistic_loss(const Value& scores, const Value& targets) {
  const Operation in = loss_operands("logistic_loss", scores, targets);
  return in.record(pointwise::logistic_loss(in[0], in[1], in.pool()),
                   [s = in[0], t = in[1], pool = in.pool()](const Tensor& gradient,
                                                            const std::vector<bool>& wanted) {
                     std::vector<Gradient> both(2);
                     if (wanted[0]) both[0] = pointwise::logistic_by_score(gradient, s, t, pool);
                     if (wanted[1]) both[1] = pointwise::logistic_by_target(gradient, s, pool);
                     return both;
                   });
}

Value squared_loss(const Value& scores, const Value& targets) {
  loss_operands("squared_loss", scores, targets);
  const Value error = scores - targets;
  return error * error;
}

}  // namespace gradsum
