#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ps/src/checkpoint/mapped_file.h"
#include "ps/src/checkpoint/safetensors.h"
#include "ps/src/storage/bfloat16_rows.h"
#include "ps/src/storage/first_values.h"
#include "ps/src/storage/row_index.h"

namespace gradsum::ps {

/// The rows of a saved table, read where they lie in the files. Only an index of the ids is in this
/// process's own memory. Threads may share one.
class MappedTable {
 public:
  struct File {
    TensorReader tensors;
    std::shared_ptr<const MappedFile> mapped;
  };

  /// `files` are a checkpoint's, verified and oldest first, and `clock` is its step for eviction.
  MappedTable(TableOptions options, std::span<const File> files, std::uint64_t clock);

  const TableOptions& options() const { return options_; }
  /// How many ids have a row.
  std::size_t size() const { return size_; }

  /// As RowStorage::read, for ids that the table can have.
  void read(std::span<const std::int64_t> ids, RowStorage::Absent absent, float* out) const;
  /// The next `count` ids that have a row, or all that are left. It moves `place`, which starts at
  /// 0, past them.
  std::vector<std::int64_t> next_ids(std::uint64_t& place, std::size_t count) const;

 private:
  /// The rows in one file. They have the slots after those of the part before.
  struct Part {
    std::shared_ptr<const MappedFile> file;
    std::span<const std::int64_t> ids;
    const float* values;
    std::uint32_t first_slot;
  };

  const Part& part_of(std::uint32_t slot) const;

  TableOptions options_;
  std::size_t width_;
  FirstValues first_values_;
  std::optional<Bfloat16Rows> narrow_;
  std::vector<Part> parts_;
  std::uint64_t slots_ = 0;
  std::size_t size_ = 0;
  std::unique_ptr<RowIndex> index_;
};

}  // namespace gradsum::ps
