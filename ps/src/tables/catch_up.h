#pragma once

#include <cstdint>
#include <optional>

#include "ps/src/tables/catalog.h"

// A replica catches up while the job goes on. It starts with empty tables and from then on gets
// every call that the source gets, with slices in between, in one order. After the last slice the
// two are equal.

namespace gradsum::ps {

/// Cuts a catalog into slices.
class CatchUp {
 public:
  /// About `bytes` more, or nothing at the end.
  std::optional<Slice> next(const Catalog& source, std::size_t bytes);

 private:
  enum class Stage : std::uint8_t { counts, rows, totals };

  std::optional<Slice> next_of_table(const Catalog::Entry& entry, std::size_t bytes);
  std::optional<Slice> next_of_parameter(const ParameterStore& elements, std::size_t bytes);
  void begin(Stage stage);

  std::uint32_t table_ = 0;
  Stage stage_ = Stage::counts;
  std::uint64_t place_ = 0;
  /// Fixed when the stage begins, so that it ends though the table grows.
  std::optional<std::uint64_t> end_;
};

/// Throws Error if the slice does not fit its table.
void take_slice(Catalog& target, const Slice& slice);

}  // namespace gradsum::ps
