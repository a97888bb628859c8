#pragma once

#include <memory>
#include <optional>
#include <span>

#include "worker/src/table_state.h"

namespace gradsum::python {

using detail::RowGradient;
using TablePointer = std::shared_ptr<detail::TableState>;

/// A table's gradient while PyTorch holds it. It is where the table is, and never changes.
struct HeldGradient {
  /// Its rows on the host, which for a table on a GPU are fetched once.
  const RowGradient& on_host();
  /// For a table on a GPU: its rows there, some of which may be zeros that on_host() leaves out.
  /// Absent for any other.
  Tensor values_on_gpu() const;
  /// With others in place of the values of on_host(), or of values_on_gpu() if these are on a GPU.
  HeldGradient with_values(const Tensor& values);

  TablePointer table;
  RowGradient rows;
  RowGradient fetched{};
};

/// The sum of one table's gradients, of which there is at least one. On the host, it may leave out
/// the rows of one id.
HeldGradient merge(std::span<const HeldGradient> gradients,
                   std::optional<std::int64_t> left_out = {});
/// Throws Error if one of them could not be pushed.
void check_all(std::span<const HeldGradient> gradients);
/// Pushes all of them, or throws Error and pushes none.
void push_all(std::span<const HeldGradient> gradients);

}  // namespace gradsum::python
