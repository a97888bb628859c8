#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/checkpoint/manifest.h"
#include "ps/src/checkpoint/safetensors.h"
#include "ps/src/server/parameter_store.h"

// The tensors of a shard's file.

namespace gradsum::ps {

class TableStore;

/// Adds the tensors of a table's rows and counts: all, or the changed ones. `store` must outlive
/// them unchanged.
void add_table(const TableOptions& table, const TableStore& store, bool only_changed,
               std::vector<TensorSource>& tensors);
void add_parameter(const ParameterOptions& parameter, Range range, const float* values,
                   const float* state, std::vector<TensorSource>& tensors);

/// The ids of a table's rows, or of its counts, in one file. `file` outlives it.
class SavedIds {
 public:
  /// Some of them, which have not expired.
  struct Batch {
    std::vector<std::int64_t> ids;
    /// Their places in the file, less the first place that was read.
    std::vector<std::size_t> places;
    /// The steps of their last pushes, if the table was saved with eviction.
    std::vector<std::uint64_t> stamps;
  };
  struct Filter {
    std::uint64_t clock = 0;
    /// Applies besides the lifetime that they were saved with.
    std::optional<std::int64_t> lifetime{};
    int shard = 0;
    int shards = 1;
  };

  std::size_t size() const { return size_; }
  void read_ids(std::size_t begin, std::size_t end, const Filter& filter, Batch& out) const;

 protected:
  /// A table that the file lacks, having been declared after it was written, has none there.
  SavedIds(const TensorReader& file, const TableOptions& table, const char* ids,
           const char* stamps);

  const TensorReader& file() const { return *file_; }

 private:
  const TensorReader* file_;
  std::optional<std::int64_t> lifetime_;
  std::size_t size_ = 0;
  std::uint64_t ids_ = 0;
  std::uint64_t stamps_ = 0;
};

/// `table` is as it was saved.
class SavedRows : public SavedIds {
 public:
  SavedRows(const TensorReader& file, const TableOptions& table);

  std::size_t width() const { return width_; }
  std::size_t state_width() const { return state_width_; }

  // Each fills `out`, starting at row `first`.
  void read_rows(std::size_t first, std::span<float> out) const;
  void read_state(std::size_t first, std::span<float> out) const;

 private:
  std::size_t width_;
  std::size_t state_width_;
  std::uint64_t rows_ = 0;
  std::uint64_t state_ = 0;
};

class SavedCounts : public SavedIds {
 public:
  SavedCounts(const TensorReader& file, const TableOptions& table);

  void read_counts(std::size_t first, std::span<std::int32_t> out) const;

 private:
  std::uint64_t counts_ = 0;
};

/// A parameter's elements in one file, which may have none. `file` outlives it.
class SavedElements {
 public:
  SavedElements(const TensorReader& file, const ParameterOptions& parameter);

  Range range() const { return range_; }
  /// Fills `out`, starting at element `first` of the parameter. Plane 0 has the values.
  void read(std::size_t plane, std::size_t first, std::span<float> out) const;

 private:
  const TensorReader* file_;
  Range range_;
  std::uint64_t values_ = 0;
  std::uint64_t state_ = 0;
};

}  // namespace gradsum::ps
