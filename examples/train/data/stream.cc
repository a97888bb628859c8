#include "examples/train/data/stream.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "examples/train/data/gather.h"

namespace gradsum::train {

void Share::parse(Batch& batch) const {
  batch.clear();
  batch.job_rows = job_rows;
  batch.places = places;
  for (const Piece& piece : pieces) piece.window->parse(piece.rows, batch);
}

Stream::Stream(const Dataset& dataset, const Parser& parser, const StreamOptions& options)
    : dataset_(&dataset),
      parser_(&parser),
      options_(options),
      chunk_order_(dataset.chunks().size()) {
  std::int64_t bytes = 0;
  for (const Dataset::Chunk& chunk : dataset.chunks()) {
    std::uint32_t& count = chunk_rows_.emplace_back();
    for (std::int64_t i = 0; i < chunk.rows; ++i)
      count += options.part.has(chunk.first_row + i) ? 1 : 0;
    rows_ += count;
    bytes += bytes_of(chunk_rows_.size() - 1);
  }
  whole_ = bytes < options.window_bytes;
  // With fewer chunks each, the groups' shares of a batch would differ by much.
  constexpr std::int64_t group_chunks_min = 32;
  const std::int64_t chunks = std::ssize(chunk_rows_);
  const std::int64_t window_chunks = whole_ ? chunks : chunks * options.window_bytes / bytes;
  groups_ = static_cast<int>(
      std::clamp<std::int64_t>(window_chunks / group_chunks_min, 1, options.workers));
  while (options.workers % groups_ != 0) --groups_;
}

Stream::Stream(RowStore rows, const Parser& parser)
    : parser_(&parser), rows_(static_cast<std::int64_t>(rows.size())), own_rows_(rows.size()) {
  std::iota(own_rows_.begin(), own_rows_.end(), 0);
  window_ = std::make_shared<Window>(
      parser, [rows = std::move(rows)] { return rows; }, INT64_MAX);
}

std::int64_t Stream::bytes_of(std::size_t chunk) const {
  const Dataset::Chunk& all = dataset_->chunks()[chunk];
  const std::int64_t rows = chunk_rows_[chunk];
  return RowStore::bytes_for(rows, (all.end - all.begin.offset) * rows / all.rows);
}

void Stream::start(std::optional<std::uint64_t> seed) {
  rows_left_ = rows_;
  random_.reset();
  if (seed) random_.emplace(*seed);
  if (!whole_ || !window_) {
    std::iota(chunk_order_.begin(), chunk_order_.end(), 0);
    if (random_ && !whole_) random_->shuffle(chunk_order_);
    next_chunk_ = 0;
    open_window();
  }
  order_window();
}

Share Stream::next(std::int64_t rows) {
  Share share{.job_rows = std::min(rows, rows_left_)};
  rows_left_ -= share.job_rows;
  const int members = options_.workers / groups_;
  const int member = options_.rank / groups_;
  std::vector<std::uint32_t>& places = share.places;
  for (std::size_t done = 0; std::cmp_less(done, share.job_rows);) {
    reach_row();
    const std::size_t count = std::min(share.job_rows - done, row_order_.size() - next_row_);
    const std::span order = std::span(row_order_).subspan(next_row_, count);
    std::vector<std::uint32_t> own(count);
    std::size_t found = 0;
    for (std::uint32_t i = 0; i < count; ++i) {
      own[found] = i;
      found += order[i] == not_own ? 0 : 1;
    }
    Share::Piece& piece = share.pieces.emplace_back(Share::Piece{.window = window_, .rows = {}});
    for (std::size_t i = share_begin(found, member, members);
         i < share_begin(found, member + 1, members); ++i) {
      piece.rows.push_back(order[own[i]]);
      places.push_back(static_cast<std::uint32_t>(done + own[i]));
    }
    done += count;
    next_row_ += count;
  }
  return share;
}

void Stream::skip(std::int64_t rows) {
  for (; rows > 0 && rows_left_ > 0; --rows, --rows_left_, ++next_row_) reach_row();
}

void Stream::reach_row() {
  if (next_row_ < row_order_.size()) return;
  open_window();
  order_window();
}

void Stream::open_window() {
  first_chunk_ = next_chunk_;
  own_rows_.clear();
  std::vector<std::size_t> own_chunks;
  std::uint32_t own_count = 0;
  std::int64_t own_bytes = 0;
  for (std::int64_t bytes = 0; next_chunk_ < chunk_order_.size() && bytes < options_.window_bytes;
       ++next_chunk_) {
    const std::size_t chunk = chunk_order_[next_chunk_];
    const bool own =
        std::cmp_equal((next_chunk_ - first_chunk_) % groups_, options_.rank % groups_);
    for (std::uint32_t i = 0; i < chunk_rows_[chunk]; ++i)
      own_rows_.push_back(own ? own_count++ : not_own);
    if (own && chunk_rows_[chunk] > 0) own_chunks.push_back(chunk);
    bytes += bytes_of(chunk);
    own_bytes += own ? bytes_of(chunk) : 0;
  }
  const auto read = [dataset = dataset_, part = options_.part, own_chunks, own_count, own_bytes] {
    RowStore rows;
    rows.reserve(own_count, static_cast<std::size_t>(own_bytes));
    for (const std::size_t chunk : own_chunks) {
      dataset->read_chunk(chunk, [&](const Row& row, std::int64_t number) {
        if (part.has(number)) rows.add(row);
      });
    }
    return rows;
  };
  window_ =
      std::make_shared<Window>(*parser_, read, whole_ ? options_.window_bytes - own_bytes : 0);
}

void Stream::order_window() {
  next_row_ = 0;
  row_order_ = own_rows_;
  if (!random_) return;
  if (whole_) return random_->shuffle(row_order_);

  // The chunks are dealt to lanes, which are shuffled one by one and then take turns. So any number
  // of groups that divides that of the lanes has equal shares of every batch.
  std::array<std::vector<std::uint32_t>, 48> lanes;
  auto from = own_rows_.begin();
  std::size_t turns = 0;
  for (std::size_t i = first_chunk_; i < next_chunk_; ++i) {
    std::vector<std::uint32_t>& lane = lanes[(i - first_chunk_) % lanes.size()];
    lane.insert(lane.end(), from, from + chunk_rows_[chunk_order_[i]]);
    from += chunk_rows_[chunk_order_[i]];
    turns = std::max(turns, lane.size());
  }
  for (std::vector<std::uint32_t>& lane : lanes) random_->shuffle(lane);
  std::array<std::size_t, lanes.size()> taken{};
  auto to = row_order_.begin();
  for (std::size_t turn = 1; turn <= turns; ++turn) {
    for (std::size_t i = 0; i < lanes.size(); ++i) {
      if (taken[i] * turns < turn * lanes[i].size()) *to++ = lanes[i][taken[i]++];
    }
  }
}

}  // namespace gradsum::train
