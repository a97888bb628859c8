#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "examples/train/data/row_store.h"

namespace gradsum::train {

/// An even sample of the training rows, of bounded size, from which labels and features are learnt.
/// It also holds the first row of a second class, however rare that is.
class Sample {
 public:
  explicit Sample(Format format) : format_(format) {}

  /// Takes each row of a dataset in turn.
  void offer(const Row& row, std::int64_t number);

  const RowStore& rows() const { return rows_; }

 private:
  bool starts_class(const Row& row);
  void halve();

  Format format_;
  RowStore rows_;
  /// A row stays while its draw is below `share_`.
  std::vector<double> draws_;
  double share_ = 1;
  std::vector<std::string> classes_;
  Splitter splitter_;
};

}  // namespace gradsum::train
