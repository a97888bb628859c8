#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ps/src/checkpoint/manifest.h"
#include "ps/src/checkpoint/safetensors.h"
#include "ps/src/storage/parameter_store.h"

// The tensors of a shard's file.

namespace gradsum::ps {

/// Adds the tensors of a snapshot of a table's rows, or of its counts. It must outlive them.
void add_snapshot(const TableOptions& table, Snapshot& snapshot, bool counts,
                  std::vector<TensorSource>& tensors);

/// Fills `out` from a parameter's floats in `range`: all values, and then each plane of state.
using ReadPlane = std::function<void(std::size_t plane, std::size_t first, std::span<float> out)>;
void add_parameter(const ParameterOptions& parameter, Range range, const ReadPlane& read,
                   std::vector<TensorSource>& tensors);

/// A table's rows, or its counts, in one file.
class SavedRows {
 public:
  enum class Kind : std::uint8_t { rows, counts };
  /// Which ids to read, of those that have not expired by `clock`.
  struct Filter {
    std::uint64_t clock = 0;
    /// Applies besides the lifetime that they were saved with.
    std::optional<std::int64_t> lifetime{};
    int shard = 0;
    int shards = 1;
  };
  struct Selected {
    std::vector<std::int64_t> ids;
    /// The steps of their last pushes, if the table was saved with eviction.
    std::vector<std::uint64_t> stamps;
    /// Their places in the file.
    std::vector<std::size_t> places{};
  };

  /// `file` outlives it, and `table` is as it was saved. A table that the file lacks, having been
  /// declared after it was written, has none there.
  SavedRows(const TensorReader& file, const TableOptions& table, Kind kind = Kind::rows);

  Kind kind() const { return kind_; }
  std::size_t size() const { return size_; }
  /// Where the tensors of the ids and of their values start in the file.
  std::uint64_t ids_start() const { return ids_; }
  std::uint64_t values_start() const { return values_; }
  /// What an id takes in the file.
  std::size_t id_bytes() const;
  /// Both look at the places from `begin` to `end`.
  Selected select(std::size_t begin, std::size_t end, const Filter& filter) const;
  RowBlock read(std::size_t begin, std::size_t end, const Filter& filter, bool with_state) const;
  /// Adds tensors like those of `parts`, with the ids that each one's `kept` marks. They are all of
  /// one `table` and kind, and their files outlive the tensors.
  static void add_copy(const TableOptions& table, std::vector<SavedRows> parts,
                       std::vector<std::vector<bool>> kept, std::vector<TensorSource>& tensors);
  /// Calls `visit(id, place)` for all that `select` finds, a batch at a time.
  template <class Visit>
  void for_each(const Filter& filter, const Visit& visit) const {
    constexpr std::size_t batch_ids = 65'536;
    for (std::size_t first = 0; first < size_; first += batch_ids) {
      const Selected batch = select(first, std::min(first + batch_ids, size_), filter);
      for (std::size_t i = 0; i < batch.ids.size(); ++i) visit(batch.ids[i], batch.places[i]);
    }
  }
  /// The values of the row at `place`.
  void read_values(std::size_t place, std::span<float> out) const {
    file_->read(values_, place * width_, out);
  }

 private:
  const TensorReader* file_;
  Kind kind_;
  std::optional<std::int64_t> lifetime_;
  std::size_t width_;
  std::size_t state_width_;
  std::size_t size_ = 0;
  // Where the tensors start. For counts, `values_` is theirs.
  std::uint64_t ids_ = 0;
  std::uint64_t stamps_ = 0;
  std::uint64_t values_ = 0;
  std::uint64_t state_ = 0;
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

/// Fills `out` with a parameter's values from element `first` on. `parts` have all of them.
void read_values(std::span<const SavedElements> parts, std::size_t first, std::span<float> out);

}  // namespace gradsum::ps
