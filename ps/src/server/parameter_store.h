#pragma once

#include <memory>

#include "ps/src/protocol/placement.h"
#include "ps/src/server/memory_budget.h"
#include "ps/src/server/store.h"

namespace gradsum::ps {

/// Some elements of a parameter.
struct ParameterPart {
  /// Plane 0 has their values, and the others their optimizer state.
  float* plane(std::size_t index) const {
    return index == 0 ? values : state + (index - 1) * range.size();
  }

  Range range;
  float* values = nullptr;
  float* state = nullptr;
};

/// The floats that each element has: its value and its state.
std::size_t planes_of(const ParameterOptions& parameter);

/// A pull lends the values with no copy. It is empty for a replicated parameter.
class ParameterStore final : public Store {
 public:
  ParameterStore(const ParameterOptions& parameter, std::uint32_t number,
                 const ShardOptions& options, MemoryBudget& budget);

  Rows pull(const Pull& request) override;
  void check(const Update& update) const override;
  bool apply(const Change& change) override;
  Usage usage() const override;
  std::optional<Slice> copy_out(CopyPlace& place, std::size_t bytes) const override;
  void copy_in(const Slice& slice) override;

  ParameterPart part() const { return {range_, values_.data(), state()}; }

 private:
  float* state() const { return reinterpret_cast<float*>(state_.get()); }
  /// Before a write: a reply that is still on its way keeps the old ones.
  void take_back_values();
  bool update(const Change& change, const float* gradients);

  const ShardOptions& options_;
  Range range_;
  std::size_t planes_;
  MemoryBudget::Share share_;
  std::shared_ptr<std::byte> memory_;
  std::span<float> values_;
  std::shared_ptr<std::byte> state_;
};

}  // namespace gradsum::ps
