#pragma once

#include <memory>

#include "ps/src/protocol/placement.h"
#include "ps/src/server/memory_budget.h"
#include "ps/src/server/store.h"

namespace gradsum::ps {

/// Some elements of a parameter: their values, and then each plane of their optimizer state.
struct ParameterPart {
  Range range;
  float* planes = nullptr;
};

/// The floats that each element has: its value and its state.
std::size_t planes_of(const ParameterOptions& parameter);

/// A pull lends the values with no copy. It is empty for a replicated parameter.
class ParameterStore final : public Store {
 public:
  ParameterStore(const ParameterOptions& parameter, std::uint32_t number,
                 const ShardOptions& options, MemoryBudget& budget);

  Rows pull(std::span<const std::int64_t> ids) override;
  void check(const Update& update) const override;
  void apply(const Change& change) override;

  ParameterPart part() const { return {range_, values_.data()}; }

 private:
  float* state() const { return values_.data() + values_.size(); }
  void update(const Change& change, const float* gradients);

  const ShardOptions& options_;
  Range range_;
  std::size_t bytes_;
  MemoryBudget::Share share_;
  std::shared_ptr<std::byte> memory_;
  std::span<float> values_;
};

}  // namespace gradsum::ps
