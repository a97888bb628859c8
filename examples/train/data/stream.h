#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "examples/train/data/batch.h"
#include "examples/train/data/dataset.h"
#include "examples/train/data/example_cache.h"
#include "examples/train/data/parser.h"
#include "examples/train/data/random.h"
#include "examples/train/data/row_store.h"

namespace gradsum::train {

/// One side of a seeded division of a dataset's rows. By default, all of them.
struct Part {
  double held_out_share = 0;
  bool held_out = false;
  std::uint64_t seed = 0;

  bool has(std::int64_t row) const {
    return (to_unit(hash_number(seed, static_cast<std::uint64_t>(row))) < held_out_share) ==
           held_out;
  }
};

struct StreamOptions {
  Part part{};
  std::int64_t window_bytes = 0;
  /// This worker's place among those that share each batch.
  int rank = 0;
  int workers = 1;
};

/// Which rows of the job's batch a worker has.
struct Share {
  /// In the whole batch; 0 at the end of a pass.
  std::int64_t rows = 0;
  std::int64_t first = 0;
};

/// Passes over part of a dataset, holding one window of it in memory. A shuffled pass fills the
/// window with chunks from all over the files, then shuffles its rows. The order depends on the
/// data, the window and the seed alone, so a seed and a number of rows name a place in training.
class Stream {
 public:
  /// It borrows the dataset and the parser.
  Stream(const Dataset& dataset, Parser& parser, const StreamOptions& options);

  std::int64_t rows() const { return rows_; }

  /// Begins a pass: shuffled by `seed`, or without one in the files' order.
  void start(std::optional<std::uint64_t> seed);

  /// Moves past the next `rows` rows, or what is left, and parses this worker's share of them.
  Share next(std::int64_t rows, Batch& batch);
  /// Moves past them without parsing any.
  void skip(std::int64_t rows);

 private:
  /// Makes `next_row_` a row of the window.
  void reach_row();
  void prefetch(std::size_t place) const;
  void fill_window();
  void order_window();

  const Dataset& dataset_;
  Parser& parser_;
  StreamOptions options_;
  std::int64_t rows_ = 0;
  std::int64_t rows_left_ = 0;
  std::optional<Random> random_;
  std::vector<std::size_t> chunk_order_;
  std::size_t next_chunk_ = 0;
  RowStore window_;
  /// Whether the window holds the whole part in the files' order, and so serves every pass.
  bool window_is_whole_ = false;
  /// Of a whole window, in the room that its text leaves.
  ExampleCache parsed_;
  std::vector<std::uint32_t> row_order_;
  std::size_t next_row_ = 0;
};

}  // namespace gradsum::train
