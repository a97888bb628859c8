#pragma once

#include "kernels/src/gpu/batch.h"
#include "ps/src/storage/row_storage.h"

namespace gradsum::ps {

/// What a RowStorage on a GPU can do for the worker of its own process, with tensors on that GPU.
/// These calls queue their work on the stream of their ids, after all earlier calls on any stream,
/// and wait for nothing.
class GpuRows {
 public:
  /// `out` has a row for each id. They may repeat, and one that the table cannot have gets NaNs.
  virtual void read(const gpu::Ids& ids, const Tensor& out) = 0;
  /// Brings rows from the host to the GPU, on another stream.
  virtual void prefetch(const gpu::Ids& ids) = 0;
  /// As RowStorage::update, of the sums divided by `divisor`.
  virtual void update(const gpu::RowSums& sums, float divisor, const UpdateRule& rule) = 0;

  /// Whether some update has left a value as it was. Without `wait` it knows only of those that are
  /// done.
  virtual bool has_overflowed(bool wait) = 0;
  /// Whether some of its room for rows is on the host.
  virtual bool spans_host() const = 0;

 protected:
  ~GpuRows() = default;
};

/// A MakeStorage for a table whose `device` is a GPU.
std::unique_ptr<RowStorage> make_gpu_storage(const TableOptions& table, std::uint64_t clock,
                                             StorageContext& context);

}  // namespace gradsum::ps
