#pragma once

#include <gradsum/worker/worker.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "examples/train/data/layout.h"
#include "examples/train/data/row_store.h"

namespace gradsum::train {

/// Called with a row, whose text lasts for the call, and its number among all rows of the dataset.
using RowVisitor = std::function<void(const Row& row, std::int64_t number)>;

/// Files as one sequence of rows, indexed in chunks that any thread can read in any order.
class Dataset {
 public:
  struct Chunk {
    std::size_t file;
    Position begin;
    std::int64_t end;
    std::int64_t first_row;
    std::int64_t rows;
  };

  /// Collective. Each worker reads its share of the bytes, on its threads. Throws Error if the
  /// files have no rows, or are not the same on all workers.
  Dataset(Worker& worker, std::vector<Layout> layouts);
  Dataset(const Dataset&) = delete;
  Dataset& operator=(const Dataset&) = delete;

  std::int64_t rows() const { return rows_; }
  std::int64_t bytes() const { return bytes_; }
  const std::vector<Layout>& layouts() const { return layouts_; }
  const std::vector<Chunk>& chunks() const { return chunks_; }
  /// A hash of the files' sizes, columns and rows.
  std::uint64_t fingerprint() const { return fingerprint_; }
  /// The first places in each file where its rows may not be those that the user counts.
  const std::vector<std::string>& notices() const { return notices_; }

  void read_chunk(std::size_t index, const RowVisitor& visit) const;
  /// Collective. Gives every worker the rows that pass both tests, in the files' order. The tests
  /// run on several threads, and a chunk is only read if one of its numbers is `wanted`.
  RowStore gather(Worker& worker, const std::function<bool(std::int64_t number)>& wanted,
                  const std::function<bool(const Row&)>& kept = {}) const;

 private:
  std::vector<Layout> layouts_;
  std::vector<Chunk> chunks_;
  std::int64_t rows_ = 0;
  std::int64_t bytes_ = 0;
  std::uint64_t fingerprint_ = 0;
  std::vector<std::string> notices_;
};

/// Adds the places of a file's columns, and its size, to `hash`.
std::uint64_t hash_layout(std::uint64_t hash, const Layout& layout);

}  // namespace gradsum::train
