#pragma once

#include <gradsum/core/tensor.h>
#include <gradsum/core/thread_pool.h>
#include <gradsum/kernels/add_n.h>
#include <gradsum/kernels/pooled.h>
#include <gradsum/worker/table.h>

#include <cstddef>
#include <memory>
#include <vector>

// Reverse-mode differentiation. Each operation runs its kernel at once and is recorded on the tape
// of its operands, which have one real float dtype. One that throws leaves the tape usable.

namespace gradsum {

namespace detail {
class Graph;
}

/// A cheap handle to a tensor on a tape. It keeps everything on that tape alive.
class Value {
 public:
  /// On no tape: using it throws Error.
  Value() = default;

  /// Waits for a pull that is still under way. The elements must not be changed.
  Tensor tensor() const;

 private:
  friend class detail::Graph;
  std::shared_ptr<detail::Graph> graph_;
  std::size_t index_ = 0;
};

/// A cheap handle to the record of one forward pass, for one thread at a time. It shares the
/// tensors that it is given, which must stay as they are while it is in use. Only pull() copies
/// its ids.
class Tape {
 public:
  /// `pool` goes to every kernel, and must outlive the use of the tape.
  explicit Tape(ThreadPool* pool = nullptr);

  /// An input whose gradient is wanted.
  Value leaf(const Tensor& tensor) const;
  /// An input whose gradient is never computed.
  Value constant(const Tensor& tensor) const;
  /// Leaves whose gradients push() sends back. A pull is only waited for when its value is first
  /// used, so several in a row share one round trip.
  Value pull(const Parameter& parameter) const;
  Value pull(const Table& table, const Tensor& ids) const;

  /// Computes the gradient of `root`, which has one element, by every leaf. It replaces the
  /// gradients of an earlier call.
  void backward(const Value& root) const;

  /// Absent if the root does not depend on `leaf`. It is IndexedSlices for rows of a table, under
  /// the table's ids, and for a leaf that only gather and pooled_lookup read. Its ids may repeat.
  /// It is a contiguous copy: changing it affects neither the tape nor push().
  Gradient gradient(const Value& leaf) const;

  /// Pushes the gradient of each pull that has one, once for each backward(). If a push throws,
  /// those of earlier pulls stand and the rest are dropped.
  void push() const;

 private:
  std::shared_ptr<detail::Graph> graph_;
};

/// Add, subtract, multiply and divide, with broadcasting. A number takes the value's dtype;
/// one that would thereby become 0 or infinite throws Error.
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value operator+(const Value& a, double b);
Value operator-(const Value& a, double b);
Value operator*(const Value& a, double b);
Value operator/(const Value& a, double b);
Value operator+(double a, const Value& b);
Value operator-(double a, const Value& b);
Value operator*(double a, const Value& b);
Value operator/(double a, const Value& b);
Value operator-(const Value& a);

/// As the kernels of the same names. `bags.weights` gets no gradient.
Value dot(const Value& a, const Value& b);
Value add_n(const std::vector<Value>& values);
Value gather(const Value& table, const Tensor& ids);
Value pooled_lookup(const Value& table, const Bags& bags);

/// As in NumPy. A negative axis counts from the last.
Value sum(const Value& value);
Value sum(const Value& value, int axis);
Value reshape(const Value& value, const Shape& shape);
/// Swaps the first two axes.
Value transpose(const Value& value);
Value concatenate(const std::vector<Value>& values, int axis = 0);

/// max(x, 0), whose slope at 0 is taken as 0.
Value relu(const Value& value);
Value sigmoid(const Value& value);

/// A loss for each score. `targets` has the same shape: losses do not broadcast.
/// -t * log(sigmoid(s)) - (1 - t) * log(1 - sigmoid(s)), without overflow for any finite score.
Value logistic_loss(const Value& scores, const Value& targets);
/// (s - t)^2
Value squared_loss(const Value& scores, const Value& targets);

}  // namespace gradsum
