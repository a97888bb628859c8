#pragma once

#include <gradsum/core/tensor.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

// What the elementwise kernels ask of a back end, in terms that do not depend on it.

namespace gradsum {

/// broadcast_shape, with errors that name `operation`.
Shape broadcast_shape_for(std::string_view operation, const Shape& a, const Shape& b);

/// A function of one element of each input; see arithmetic_rules-inl.h.
enum class Rule : std::uint8_t {
  copy,
  negate,
  add,
  subtract,
  multiply,
  divide,
  multiply_by_conjugate,
  divide_by_conjugate,
  /// For integers. The pass throws Error if `divide` has no right result.
  check_division,
  divisor_gradient,
};

constexpr std::size_t rule_count = static_cast<std::size_t>(Rule::divisor_gradient) + 1;
constexpr std::size_t inputs_max = 3;

constexpr std::size_t arity(Rule rule) {
  if (rule == Rule::copy || rule == Rule::negate) return 1;
  return rule == Rule::divisor_gradient ? 3 : 2;
}

/// out = rule(inputs), or out += that, summed over the axes along which `out` is broadcast.
template <class Operand>
struct Formula {
  Rule rule = Rule::copy;
  /// The first arity(rule) count.
  std::array<Operand, inputs_max> inputs{};
  Operand out{};
  bool accumulate = false;
};

/// A tensor as a pass sees it: a stride in elements for each of the pass's axes, 0 if broadcast.
struct Strided {
  std::byte* data = nullptr;
  std::array<std::int64_t, Shape::rank_max> strides{};
};

/// One walk over the broadcast shape, which evaluates one or two formulas at each index. Only the
/// first may sum. The last one's `out` may be an input, and no other `out` overlaps anything.
struct Pass {
  DType dtype = DType::float32;
  /// At least two axes, and no size is 0.
  Shape shape;
  std::array<Formula<Strided>, 2> formulas{};
  std::size_t formula_count = 0;

  bool sums_over(int axis) const { return shape[axis] > 1 && formulas[0].out.strides[axis] == 0; }
};

/// The pass for one or two formulas whose tensors broadcast to `shape`, which has elements. Axes
/// are put in the order of memory where the tensors agree on it, and neighbours that every tensor
/// steps through evenly are merged. A one-element tensor thus never splits a loop.
Pass plan_pass(const Shape& shape, std::span<const Formula<const Tensor*>> formulas);

}  // namespace gradsum
