#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "examples/train/data/layout.h"
#include "examples/train/data/row.h"

namespace gradsum::train {

/// Called with a row, whose text lasts for the call, and its number among all rows of the dataset.
using RowVisitor = std::function<void(const Row& row, std::int64_t number)>;

/// Files as one sequence of rows, indexed in chunks that can be read in any order.
class Dataset {
 public:
  /// Reads the files through once, showing each row to `visit` if there is one. Throws Error if
  /// they have no rows.
  explicit Dataset(std::vector<Layout> layouts, const RowVisitor& visit = {});
  Dataset(const Dataset&) = delete;
  Dataset& operator=(const Dataset&) = delete;

  std::int64_t rows() const { return rows_; }
  std::int64_t bytes() const { return bytes_; }
  std::size_t chunks() const { return chunks_.size(); }

  void read_chunk(std::size_t index, const RowVisitor& visit) const;

 private:
  struct Chunk {
    const Layout* layout;
    Position begin;
    std::int64_t end;
    std::int64_t first_row;
    std::int64_t rows;
  };

  std::vector<Layout> layouts_;
  std::vector<Chunk> chunks_;
  std::int64_t rows_ = 0;
  std::int64_t bytes_ = 0;
};

}  // namespace gradsum::train
