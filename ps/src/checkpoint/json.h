#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>

#include "core/src/fail.h"

namespace gradsum::ps {

using Json = nlohmann::json;

/// Json::get would take a fraction or a negative number too.
inline std::uint64_t whole_number(const Json& value, std::uint64_t most = INT64_MAX) {
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > most) {
    fail("expected a whole number from 0 to {}", most);
  }
  return value.get<std::uint64_t>();
}

}  // namespace gradsum::ps
