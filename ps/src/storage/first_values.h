#pragma once

#include <gradsum/ps/table_options.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "ps/src/storage/first_draws.h"

namespace gradsum::ps {

/// What a table's random draws start from.
std::uint64_t key_of(std::uint64_t seed, std::string_view name);

/// The values that rows have before their first push. They are never stored, so this function of
/// (seed, name, id, column) can never change. It uses only IEEE operations, not the C library's
/// logarithm and sine, and gives the same bits everywhere.
class FirstValues {
 public:
  FirstValues(const Initializer& init, std::uint64_t seed, std::string_view name);

  /// Row `id` from `first_column`, which is even. A parameter is one long row with id 0.
  void fill(std::int64_t id, std::span<float> out, std::size_t first_column = 0) const;
  /// The same function, for a kernel.
  const FirstDraws& draws() const { return draws_; }

 private:
  FirstDraws draws_;
};

}  // namespace gradsum::ps
