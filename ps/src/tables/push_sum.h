#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/src/grouping.h"
#include "ps/src/protocol/message.h"
#include "ps/src/storage/row_storage.h"

namespace gradsum::ps {

/// One step's pushes to a table or parameter.
struct Pushes {
  /// In rank order, with float32 gradients.
  std::span<const Update* const> updates;
  /// What their sum is divided by.
  int divisor = 1;
  /// For an error's message.
  const std::string& title;
};

/// Adds up pushes in rank order, so that their order of arrival changes no bit. A result lasts
/// until the next call. Both calls throw Error if it does not fit float32.
class PushSum {
 public:
  explicit PushSum(const StorageContext& context) : context_(context) {}

  RowGradients of_rows(const Pushes& pushes, const TableOptions& table);
  const float* of_elements(const Pushes& pushes, std::size_t count);
  /// Gives the last result's memory back to the pool.
  void release() { memory_.reset(); }

 private:
  std::span<float> allocate(std::size_t floats);

  const StorageContext& context_;
  std::vector<std::int64_t> ids_;
  Grouping grouping_;
  std::vector<std::uint16_t> counts_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace gradsum::ps
