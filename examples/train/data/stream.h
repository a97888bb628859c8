#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "examples/train/data/dataset.h"
#include "examples/train/data/random.h"
#include "examples/train/data/window.h"

namespace gradsum::train {

/// One side of a seeded division of a dataset's rows. By default, all of them.
struct Part {
  double held_out_share = 0;
  bool held_out = false;
  std::uint64_t seed = 0;
  /// Each fold holds out other rows.
  int fold = 0;

  bool has(std::int64_t row) const {
    if (held_out_share == 0) return !held_out;
    const double place =
        to_unit(hash_number(seed, static_cast<std::uint64_t>(row))) - fold * held_out_share;
    return (place >= 0 && place < held_out_share) == held_out;
  }
};

struct StreamOptions {
  Part part{};
  std::int64_t window_bytes = 0;
  /// This worker's place among those that share each batch.
  int rank = 0;
  int workers = 1;
};

/// A worker's share of a batch, before it is read. Any thread may parse it.
struct Share {
  struct Piece {
    std::shared_ptr<Window> window;
    std::vector<std::uint32_t> rows;
  };

  /// As in Batch; 0 at the end of a pass.
  std::int64_t job_rows = 0;
  std::vector<std::uint32_t> places{};
  std::vector<Piece> pieces{};

  /// Replaces what `batch` holds.
  void parse(Batch& batch) const;
};

/// Passes over part of a dataset, a window at a time. A shuffled pass fills each window with chunks
/// from all over the files, then shuffles its rows. That order depends on the data, the window and
/// the seed alone, so a seed and a number of rows name a place in training. Every worker works it
/// out from the index, but reads only its own chunks. Copies share the rows that are held.
class Stream {
 public:
  /// It borrows the dataset and the parser.
  Stream(const Dataset& dataset, const Parser& parser, const StreamOptions& options);
  /// Over rows that are at hand, for a job of one worker.
  Stream(RowStore rows, const Parser& parser);

  std::int64_t rows() const { return rows_; }

  /// Begins a pass: shuffled by `seed`, or without one in the files' order.
  void start(std::optional<std::uint64_t> seed);
  /// Moves past the next `rows` rows, or what is left.
  Share next(std::int64_t rows);
  void skip(std::int64_t rows);

 private:
  static constexpr std::uint32_t not_own = UINT32_MAX;

  /// The memory that the part's rows of a chunk take.
  std::int64_t bytes_of(std::size_t chunk) const;
  /// Makes `next_row_` a row of the window.
  void reach_row();
  void open_window();
  void order_window();

  const Dataset* dataset_ = nullptr;
  const Parser* parser_;
  StreamOptions options_;
  std::int64_t rows_ = 0;
  /// How many rows of the part each chunk has.
  std::vector<std::uint32_t> chunk_rows_;
  /// Whether one window holds the whole part, in the files' order, and so serves every pass.
  bool whole_ = true;
  /// The workers form so many groups, which take a window's chunks in turn. The members of a group
  /// share out its rows of each batch. With enough chunks, each worker is a group.
  int groups_ = 1;

  std::int64_t rows_left_ = 0;
  std::optional<Random> random_;
  std::vector<std::size_t> chunk_order_;
  /// The window's chunks are those from the first up to the next in `chunk_order_`.
  std::size_t first_chunk_ = 0;
  std::size_t next_chunk_ = 0;
  std::shared_ptr<Window> window_;
  /// For each of the job's rows in the window, its number in `window_`, or not_own.
  std::vector<std::uint32_t> own_rows_;
  /// The same in the order of the pass.
  std::vector<std::uint32_t> row_order_;
  std::size_t next_row_ = 0;
};

}  // namespace gradsum::train
