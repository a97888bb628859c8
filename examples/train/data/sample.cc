#include "examples/train/data/sample.h"

#include "examples/train/data/labels.h"
#include "examples/train/data/random.h"

namespace gradsum::train {

void Sample::offer(const Row& row, std::int64_t number) {
  constexpr std::size_t rows_max = 1 << 15;
  constexpr std::int64_t bytes_max = 4 * std::int64_t{record_bytes_max};
  const double draw =
      starts_class(row) ? -1 : to_unit(hash_number(0, static_cast<std::uint64_t>(number)));
  if (draw >= share_) return;
  rows_.add(row);
  draws_.push_back(draw);
  if (rows_.size() > rows_max || rows_.bytes() > bytes_max) halve();
}

bool Sample::starts_class(const Row& row) {
  if (classes_.size() == 2) return false;
  std::string name = class_name(label_text(row, format_, splitter_), row);
  if (!classes_.empty() && classes_.front() == name) return false;
  classes_.push_back(std::move(name));
  return true;
}

void Sample::halve() {
  share_ /= 2;
  RowStore kept;
  for (std::size_t i = 0; i < rows_.size(); ++i) {
    if (draws_[i] < share_) kept.add(rows_[i]);
  }
  std::erase_if(draws_, [&](double draw) { return draw >= share_; });
  rows_ = std::move(kept);
}

}  // namespace gradsum::train
