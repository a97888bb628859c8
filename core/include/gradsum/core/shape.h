#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

namespace gradsum {

/// Up to `rank_max` sizes, outermost first. `Shape{}` is a scalar's shape. Exceeding `rank_max`
/// throws Error.
class Shape {
 public:
  static constexpr int rank_max = 8;
  /// A size that is not known yet, for broadcast_shape and dot_shape.
  static constexpr std::int64_t unknown = -1;

  Shape() = default;
  Shape(std::initializer_list<std::int64_t> sizes);
  explicit Shape(std::span<const std::int64_t> sizes);

  int rank() const { return rank_; }
  /// The product of the sizes. Throws Error if one is negative or the product overflows.
  std::int64_t elements() const;

  /// `axis` must be in [0, rank()).
  std::int64_t operator[](int axis) const { return begin()[axis]; }
  std::int64_t& operator[](int axis) { return *(sizes_.data() + axis); }
  const std::int64_t* begin() const { return sizes_.data(); }
  const std::int64_t* end() const { return sizes_.data() + rank_; }

  void push_back(std::int64_t size);

  friend bool operator==(const Shape&, const Shape&) = default;

 private:
  std::array<std::int64_t, rank_max> sizes_{};
  int rank_ = 0;
};

/// The distance in elements between neighbours along each axis; it may be zero or negative.
using Strides = Shape;

/// As NumPy prints it: "()", "(3,)", "(3, 2)".
std::string to_string(const Shape& shape);

}  // namespace gradsum
