#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "ps/src/protocol/placement.h"
#include "ps/src/storage/row_storage.h"

namespace gradsum::ps {

/// The floats that each element has: its value and its state.
std::size_t planes_of(const ParameterOptions& parameter);

/// Some consecutive elements of a parameter. Plane 0 has their values, and the others their
/// optimizer state.
class ParameterStore {
 public:
  /// `context` outlives it. Throws Error if it does not fit that budget.
  ParameterStore(const ParameterOptions& parameter, Range range, StorageContext& context);

  Range range() const { return range_; }
  std::size_t planes() const { return planes_; }
  Usage usage() const { return {.memory_bytes = static_cast<std::int64_t>(share_.bytes())}; }

  /// The values, with no copy. Later writes leave them as they are.
  Array<float> lend() const { return {values_, {plane(0), range_.size()}}; }
  /// As RowStorage::update.
  bool update(const float* gradients, const UpdateRule& rule);
  /// These two count `first` from the start of its range.
  void read(std::size_t plane, std::size_t first, std::span<float> out) const;
  void write(std::size_t plane, std::size_t first, std::span<const float> floats);

 private:
  float* plane(std::size_t index) const;
  /// Before a write: a reply that is still on its way keeps the old ones.
  void take_back_values();

  StorageContext& context_;
  Range range_;
  std::size_t planes_;
  MemoryBudget::Share share_;
  std::shared_ptr<std::byte> values_;
  std::shared_ptr<std::byte> state_;
};

}  // namespace gradsum::ps
