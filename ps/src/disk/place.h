#pragma once

#include <cstdint>
#include <cstring>

#include "ps/src/storage/records.h"

namespace gradsum::ps {

/// Where a row is: in a cell in memory, or at a location in its table's log, and never in both. It
/// is the one float of the row's record.
class Place {
 public:
  static constexpr std::uint32_t numbers_max = INT32_MAX;

  /// For no row. It is neither near nor far.
  Place() = default;
  static Place in_cell(std::uint32_t cell) { return Place(cell); }
  static Place in_log(std::uint32_t location) { return Place(location | ~none); }
  static Place at(const float* record) {
    Place place;
    std::memcpy(&place.bits_, record, sizeof place.bits_);
    return place;
  }
  static Place of(const Records& records, std::uint32_t slot) {
    return at(records.store().row(slot));
  }

  void give_to(Records& records, std::uint32_t slot) const {
    std::memcpy(records.store().row(slot), &bits_, sizeof bits_);
  }
  bool is_near() const { return bits_ < none; }
  bool is_far() const { return bits_ > none; }
  /// The cell or the location.
  std::uint32_t number() const { return bits_ & none; }
  bool operator==(const Place&) const = default;

 private:
  static constexpr std::uint32_t none = numbers_max;

  explicit Place(std::uint32_t bits) : bits_(bits) {}

  std::uint32_t bits_ = none;
};

}  // namespace gradsum::ps
