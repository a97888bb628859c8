#include "examples/train/data/stream.h"

#include <algorithm>
#include <numeric>

namespace gradsum::train {

Stream::Stream(const Dataset& dataset, Parser& parser, const StreamOptions& options)
    : dataset_(dataset), parser_(parser), options_(options), chunk_order_(dataset.chunks()) {
  for (std::int64_t row = 0; row < dataset.rows(); ++row) rows_ += options.part.has(row) ? 1 : 0;
}

void Stream::start(std::optional<std::uint64_t> seed) {
  rows_left_ = rows_;
  random_.reset();
  if (seed) random_.emplace(*seed);

  const bool fits = RowStore::bytes_for(dataset_.rows(), dataset_.bytes()) < options_.window_bytes;
  const bool scatter = random_ && !fits;
  if (scatter || !window_is_whole_) {
    std::iota(chunk_order_.begin(), chunk_order_.end(), 0);
    if (random_ && scatter) random_->shuffle(chunk_order_);
    next_chunk_ = 0;
    fill_window();
    window_is_whole_ = !scatter && next_chunk_ == chunk_order_.size();
    parsed_.reset(window_.size(), window_is_whole_ ? options_.window_bytes - window_.bytes() : 0);
  }
  order_window();
}

Share Stream::next(std::int64_t rows, Batch& batch) {
  rows = std::min(rows, rows_left_);
  rows_left_ -= rows;
  const std::int64_t first = rows * options_.rank / options_.workers;
  const std::int64_t last = rows * (options_.rank + 1) / options_.workers;

  batch.clear();
  for (std::int64_t i = 0; i < rows; ++i, ++next_row_) {
    reach_row();
    if (i < first || i >= last) continue;
    prefetch(next_row_);
    const std::uint32_t row = row_order_[next_row_];
    if (parsed_.append(row, batch)) continue;
    parser_.parse(window_[row], batch);
    parsed_.keep(row, batch);
  }
  return {.rows = rows, .first = first};
}

void Stream::prefetch(std::size_t place) const {
  // Finding a row is itself a miss, so that comes further ahead than the row.
  constexpr std::size_t ahead = 4;
  if (place + 2 * ahead >= row_order_.size()) return;
  window_.prefetch_entry(row_order_[place + 2 * ahead]);
  parsed_.prefetch_entry(row_order_[place + 2 * ahead]);
  if (parsed_.prefetch(row_order_[place + ahead])) return;
  const std::string_view text = window_[row_order_[place + ahead]].text.substr(0, 512);
  for (std::size_t at = 0; at < text.size(); at += 64) __builtin_prefetch(&text[at]);
}

void Stream::skip(std::int64_t rows) {
  for (; rows > 0 && rows_left_ > 0; --rows, --rows_left_, ++next_row_) reach_row();
}

void Stream::reach_row() {
  if (next_row_ < row_order_.size()) return;
  fill_window();
  order_window();
}

void Stream::fill_window() {
  window_.clear();
  while (next_chunk_ < chunk_order_.size() && window_.bytes() < options_.window_bytes) {
    dataset_.read_chunk(chunk_order_[next_chunk_++], [&](const Row& row, std::int64_t number) {
      if (options_.part.has(number)) window_.add(row);
    });
  }
}

void Stream::order_window() {
  row_order_.resize(window_.size());
  std::iota(row_order_.begin(), row_order_.end(), 0);
  if (random_) random_->shuffle(row_order_);
  next_row_ = 0;
}

}  // namespace gradsum::train
