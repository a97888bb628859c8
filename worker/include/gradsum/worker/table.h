#pragma once

#include <gradsum/core/indexed_slices.h>
#include <gradsum/core/tensor.h>
#include <gradsum/ps/table_options.h>
#include <gradsum/worker/scan.h>
#include <gradsum/worker/views.h>

#include <cstdint>
#include <memory>
#include <vector>

// Handles are cheap to copy. They belong to their worker's thread, and throw Error once the job has
// ended. Buffers passed to a call are the caller's again when it returns.

namespace gradsum {

namespace detail {
class ParameterState;
class FutureState;
}  // namespace detail

/// The result of a pull that is under way. It holds the values of the step in which it was asked.
class Future {
 public:
  /// Waits for the values. It may be called again, and then returns the same tensor.
  Tensor get() const;

 private:
  friend class Table;
  friend class Parameter;
  friend class detail::FutureState;
  explicit Future(std::shared_ptr<detail::FutureState> state);
  std::shared_ptr<detail::FutureState> state_;
};

/// A worker's handle to a table.
class Table {
 public:
  /// As they are in force: a load brings its optimizer, init and seed, and any worker's set_lr the
  /// rate, once its step is applied.
  const TableOptions& options() const;

  /// Only needed to share the work between tables, or to keep several batches open: a push with the
  /// ids of the table's latest pull reuses its deduplication anyway, unless they are on a GPU.
  Lookup lookup(const IdView& ids) const;

  /// Starts to fetch the rows of a later batch, and returns without waiting for them. The next pull
  /// of the result, or of the same ids, asks only for the rows that have changed since, and gives
  /// exactly what a plain pull would. It throws Error for ids that a pull would refuse.
  Lookup prefetch(const IdView& ids) const;

  /// One float32 row for each id, on the ids' device: the ids' shape followed by `dim`. A row that
  /// was never pushed has its first value, and pulling it stores nothing.
  Tensor pull(const IdView& ids) const;
  Future pull_async(const IdView& ids) const;

  /// As pull, but an id that has no row gets zeros, so that a model scores all ids alike that it
  /// has not learnt. It reads the servers, and not the table's cache.
  Tensor pull_stored(const IdView& ids) const;
  /// The ids that have a row on the servers, ascending. It is no snapshot: rows that other workers'
  /// steps add or evict meanwhile may or may not be listed.
  std::vector<std::int64_t> stored_ids() const;
  /// Those ids with their rows, in bounded memory. Each batch is read from the servers when it is
  /// asked for, and an id that has a row throughout comes exactly once.
  Scan scan(const ScanOptions& options = {}) const;

  /// Adds one gradient row for each id to this step's gradient, which takes effect at
  /// Worker::step(). A bad id, a wrong shape, a NaN, an infinity, or a sum whose square the
  /// optimizer cannot hold, throws Error and changes nothing.
  void push(const IdView& ids, const FloatView& gradients) const;
  void push(const IndexedSlices& gradients) const;
  /// A gradient for every row of an array table, of shape (rows, dim).
  void push(const Tensor& dense) const;

  /// Overwrites rows, to fill a table from existing weights; their optimizer state stays. For a
  /// repeated id the last row holds. It is no part of a step: it has happened when it returns, so
  /// other workers should pull those rows only after the next collective, or the next step if
  /// the table has no cache and the job is in sync. If some shard has no room, none changes.
  void assign(const IdView& ids, const FloatView& rows) const;

  /// Drops the rows, optimizer state and counts of these ids, which then are as if never pushed. It
  /// takes effect as an assign does, so a push that no step has followed yet starts a new row. The
  /// next save is a full one. For a table with a cache it is collective, and each worker may bring
  /// other ids.
  void erase(const IdView& ids) const;

  /// Holds from the current step on. One worker's call is enough; if several set different rates in
  /// one step, the lowest rank's holds.
  void set_lr(double lr) const;

 private:
  friend class Worker;
  friend class detail::TableState;
  explicit Table(std::shared_ptr<detail::Variable> state);
  std::shared_ptr<detail::TableState> state_;
};

/// A worker's handle to a dense parameter. Its calls follow the rules of Table's.
class Parameter {
 public:
  const ParameterOptions& options() const;

  Tensor pull() const;
  Future pull_async() const;
  void push(const FloatView& gradient) const;
  void set_lr(double lr) const;

 private:
  friend class Worker;
  explicit Parameter(std::shared_ptr<detail::Variable> state);
  std::shared_ptr<detail::ParameterState> state_;
};

}  // namespace gradsum
