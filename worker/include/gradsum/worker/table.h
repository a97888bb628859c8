#pragma once

#include <gradsum/core/indexed_slices.h>
#include <gradsum/core/tensor.h>
#include <gradsum/ps/table_options.h>

#include <cstdint>
#include <memory>
#include <span>

// Handles are cheap to copy. They belong to their worker's thread, and throw Error once the job has
// ended. Buffers passed to a call are the caller's again when it returns.

namespace gradsum {

namespace detail {
class Variable;
class TableState;
class ParameterState;
class FutureState;
struct LookupState;
}  // namespace detail

/// The result of a pull that is under way. It holds the values of the step in which it was asked.
class Future {
 public:
  /// Waits for the values. It may be called again, and then returns the same tensor.
  Tensor get() const;

 private:
  friend class Table;
  friend class Parameter;
  explicit Future(std::shared_ptr<detail::FutureState> state);
  std::shared_ptr<detail::FutureState> state_;
};

/// A batch of ids, deduplicated once for any number of pulls and pushes on its worker's tables.
class Lookup {
 private:
  friend class Table;
  explicit Lookup(std::shared_ptr<detail::LookupState> state);
  std::shared_ptr<detail::LookupState> state_;
};

/// A worker's handle to a table. Ids come in any order, with repeats, or none; as a Tensor they are
/// int64 or int32 of any shape.
class Table {
 public:
  const TableOptions& options() const;

  /// Only needed to share the work between tables, or to keep several batches open: a push with the
  /// ids of the table's latest pull reuses its deduplication anyway.
  Lookup lookup(std::span<const std::int64_t> ids) const;
  Lookup lookup(const Tensor& ids) const;

  /// One float32 row for each id: the ids' shape followed by `dim`. A row that was never pushed has
  /// its first value, and pulling it stores nothing.
  Tensor pull(std::span<const std::int64_t> ids) const;
  Tensor pull(const Tensor& ids) const;
  Tensor pull(const Lookup& ids) const;
  Future pull_async(std::span<const std::int64_t> ids) const;
  Future pull_async(const Tensor& ids) const;
  Future pull_async(const Lookup& ids) const;

  /// Adds one gradient row for each id to this step's gradient, which takes effect at
  /// Worker::step(). A Tensor has the shape that a pull returns, and any real float dtype. A bad
  /// id, a wrong shape, a NaN or an infinity throws Error and changes nothing.
  void push(std::span<const std::int64_t> ids, std::span<const float> gradients) const;
  void push(std::span<const std::int64_t> ids, const Tensor& gradients) const;
  void push(const Tensor& ids, const Tensor& gradients) const;
  void push(const Lookup& ids, std::span<const float> gradients) const;
  void push(const Lookup& ids, const Tensor& gradients) const;
  void push(const IndexedSlices& gradients) const;
  /// A gradient for every row of an array table, of shape (rows, dim).
  void push(const Tensor& dense) const;

  /// Holds from the current step on. One worker's call is enough; if several set different rates in
  /// one step, the lowest rank's holds.
  void set_lr(double lr) const;

 private:
  friend class Worker;
  explicit Table(std::shared_ptr<detail::Variable> state);
  std::shared_ptr<detail::TableState> state_;
};

/// A worker's handle to a dense parameter. Its calls follow the rules of Table's.
class Parameter {
 public:
  const ParameterOptions& options() const;

  Tensor pull() const;
  Future pull_async() const;
  void push(std::span<const float> gradient) const;
  void push(const Tensor& gradient) const;
  void set_lr(double lr) const;

 private:
  friend class Worker;
  explicit Parameter(std::shared_ptr<detail::Variable> state);
  std::shared_ptr<detail::ParameterState> state_;
};

}  // namespace gradsum
