#include <gpu_launch.h>

#include "kernels/src/gpu/elements.h"
#include "kernels/src/gpu/kernels.h"

namespace gradsum::gpu {
namespace {

/// A thread adds this many terms, and further launches add the threads' sums in the same way.
constexpr std::int64_t block_terms = 32;

struct ScalarOps {
  template <class V>
  GRADSUM_HD V negate(V x) const {
    return -x;
  }
};

/// All threads take the same branch, so one kernel for each dtype serves every rule.
template <class V>
GRADSUM_HD V evaluate_rule(Rule rule, V x, V y, V z) {
  constexpr ScalarOps ops;
  if (rule == Rule::add) return evaluate<Rule::add>(ops, x, y, z);
  if (rule == Rule::multiply) return evaluate<Rule::multiply>(ops, x, y, z);
  if (rule == Rule::subtract) return evaluate<Rule::subtract>(ops, x, y, z);
  if (rule == Rule::negate) return evaluate<Rule::negate>(ops, x, y, z);
  if (rule == Rule::multiply_by_conjugate)
    return evaluate<Rule::multiply_by_conjugate>(ops, x, y, z);
  if (rule == Rule::divide) return evaluate<Rule::divide>(ops, x, y, z);
  if constexpr (std::is_integral_v<V>) {
    if (rule == Rule::check_division) return has_quotient(x, y) ? 0 : 1;
  } else {
    if (rule == Rule::divide_by_conjugate) return evaluate<Rule::divide_by_conjugate>(ops, x, y, z);
    if (rule == Rule::divisor_gradient) return evaluate<Rule::divisor_gradient>(ops, x, y, z);
  }
  return x;
}

/// A formula's tensors, in the order of a Walk's offsets: the inputs and then the output.
struct Operands {
  static constexpr std::size_t out = inputs_max;
  using Offsets = Walk<out + 1>::Offsets;

  explicit Operands(const Formula<Strided>& formula)
      : rule(formula.rule), inputs(arity(formula.rule)), accumulate(formula.accumulate) {
    for (std::size_t i = 0; i < inputs; ++i) data[i] = formula.inputs[i].data;
    data[out] = formula.out.data;
  }

  /// `repeated` marks the inputs that have one value for all lanes. A `fixed` rule other than copy
  /// is the formula's own: the most common ones get kernels with fewer registers and no branches.
  template <class T, int lanes, Rule fixed = Rule::copy>
  GRADSUM_HD std::array<Wide<T>, lanes> evaluate_at(const Offsets& offsets,
                                                    unsigned repeated) const {
    std::array<std::array<Wide<T>, lanes>, inputs_max> values{};
    for (std::size_t i = 0; i < inputs_max; ++i) {
      if (i >= (fixed == Rule::copy ? inputs : arity(fixed))) continue;
      if (lanes > 1 && ((repeated >> i) & 1U) != 0) {
        const Wide<T> value = load<T, 1>(data[i], offsets[i])[0];
        for (int lane = 0; lane < lanes; ++lane) values[i][lane] = value;
      } else {
        values[i] = load<T, lanes>(data[i], offsets[i]);
      }
    }
    for (int lane = 0; lane < lanes; ++lane) {
      values[0][lane] = evaluate_rule(fixed == Rule::copy ? rule : fixed, values[0][lane],
                                      values[1][lane], values[2][lane]);
    }
    return values[0];
  }

  Rule rule;
  std::size_t inputs;
  bool accumulate;
  std::array<std::byte*, out + 1> data{};
};

using OperandWalk = Walk<Operands::out + 1>;

Operands::Offsets strides_along(const Formula<Strided>& formula, int axis, std::int64_t times = 1) {
  Operands::Offsets strides{};
  for (std::size_t i = 0; i < inputs_max; ++i) strides[i] = formula.inputs[i].strides[axis] * times;
  strides[Operands::out] = formula.out.strides[axis] * times;
  return strides;
}

GRADSUM_HD Operands::Offsets plus(Operands::Offsets a, const Operands::Offsets& b) {
  add_to(a, b);
  return a;
}

template <class T, int lanes, Rule fixed>
struct Map {
  GRADSUM_HD void operator()(std::int64_t index) const {
    const Operands::Offsets offsets = plus(walk(index), start);
    store<T, lanes>(operands.data[Operands::out], offsets[Operands::out],
                    operands.evaluate_at<T, lanes, fixed>(offsets, repeated), operands.accumulate);
  }

  Operands operands;
  OperandWalk walk;
  Operands::Offsets start;
  unsigned repeated;
};

/// Whether every tensor is either repeated along the last axis, or has aligned packs along it.
bool has_packs(const Shape& shape, const Formula<Strided>& formula, int lanes) {
  const int last = shape.rank() - 1;
  const Operands operands(formula);
  for (std::size_t i = 0; i <= Operands::out; ++i) {
    const std::int64_t stride = strides_along(formula, last)[i];
    if (stride == 0) continue;
    if (stride != 1 || !is_pack_aligned(operands.data[i])) return false;
    for (int axis = 0; axis < last; ++axis) {
      if (strides_along(formula, axis)[i] % lanes != 0) return false;
    }
  }
  return true;
}

unsigned repeated_inputs(const Formula<Strided>& formula, int axis) {
  unsigned repeated = 0;
  for (std::size_t i = 0; i < inputs_max; ++i) {
    if (formula.inputs[i].strides[axis] == 0) repeated |= 1U << i;
  }
  return repeated;
}

/// The columns from `begin` up to `end` of the last axis.
template <class T, int lanes, Rule fixed = Rule::copy>
void map_columns(const Shape& shape, const Formula<Strided>& formula, std::int64_t begin,
                 std::int64_t end, const Device& device) {
  const int last = shape.rank() - 1;
  Map<T, lanes, fixed> map{
      Operands(formula), {}, strides_along(formula, last, begin), repeated_inputs(formula, last)};
  for (int axis = 0; axis < last; ++axis)
    map.walk.add_axis(shape[axis], strides_along(formula, axis));
  map.walk.add_axis((end - begin) / lanes, strides_along(formula, last, lanes));
  launch(device, map.walk.count(), map);
}

/// Partial sum (block, k) belongs to element k of the output. A block takes every `blocks`th term,
/// so that neighbouring threads read neighbouring elements whichever axis is the last.
/// The walks count packs along the last axis, whose lanes are either terms or outputs.
template <class T, int lanes>
struct SumBlocks {
  GRADSUM_HD void operator()(std::int64_t index) const {
    const std::int64_t block = sums_last_axis ? index % blocks : index / kept.count();
    const std::int64_t k = sums_last_axis ? index / blocks : index % kept.count();
    const Operands::Offsets base = kept(k);
    auto sum = operands.evaluate_at<T, lanes>(plus(base, summed(block)), repeated);
    for (std::int64_t term = block + blocks; term < summed.count(); term += blocks) {
      add_to(sum, operands.evaluate_at<T, lanes>(plus(base, summed(term)), repeated));
    }
    const std::int64_t place = block * kept.count() + k;
    if (sums_last_axis) {
      for (int lane = 1; lane < lanes; ++lane) sum[0] = sum[0] + sum[lane];
      store<Wide<T>, 1>(partials, place, {sum[0]});
    } else {
      store<Wide<T>, lanes>(partials, place * lanes, sum);
    }
  }

  Operands operands;
  OperandWalk kept;
  OperandWalk summed;
  unsigned repeated;
  bool sums_last_axis;
  std::int64_t blocks;
  std::byte* partials;
};

/// Adds `count` partial sums into the first `blocks` of them, or, if that is one, into the output.
template <class T>
struct FoldBlocks {
  GRADSUM_HD void operator()(std::int64_t index) const {
    Wide<T> sum = partials[index];
    const std::int64_t step = blocks * kept.count();
    for (std::int64_t at = index + step; at < count * kept.count(); at += step) {
      sum = sum + partials[at];
    }
    if (blocks > 1) {
      partials[index] = sum;
    } else {
      store<T, 1>(out, kept(index)[Operands::out], {sum}, accumulate);
    }
  }

  OperandWalk kept;
  std::int64_t count;
  std::int64_t blocks;
  Wide<T>* partials;
  std::byte* out;
  bool accumulate;
};

/// The axes that the output keeps, and those that it sums over, in packs of `lanes`.
std::array<OperandWalk, 2> split_axes(const Shape& shape, const Formula<Strided>& formula,
                                      int lanes) {
  std::array<OperandWalk, 2> walks;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const int step = axis == shape.rank() - 1 ? lanes : 1;
    walks[formula.out.strides[axis] == 0 ? 1 : 0].add_axis(shape[axis] / step,
                                                           strides_along(formula, axis, step));
  }
  return walks;
}

/// Returns the partial sums: a row of `outputs` for each block.
template <class T, int lanes>
Tensor sum_blocks(const Pass& pass, const Formula<Strided>& formula, std::int64_t outputs,
                  const Device& device) {
  const int last = pass.shape.rank() - 1;
  const std::array<OperandWalk, 2> walks = split_axes(pass.shape, formula, lanes);
  const std::int64_t blocks = divide_up(walks[1].count(), block_terms);
  Tensor partials = Tensor::empty({blocks, outputs}, sum_dtype(pass.dtype), device);
  launch(device, blocks * walks[0].count(),
         SumBlocks<T, lanes>{Operands(formula), walks[0], walks[1], repeated_inputs(formula, last),
                             formula.out.strides[last] == 0, blocks, partials.address()});
  return partials;
}

template <class T>
void run_formula(const Pass& pass, const Formula<Strided>& formula, const Device& device) {
  constexpr int lanes = pack_lanes<T>;
  const Shape& shape = pass.shape;
  const std::int64_t columns = shape[shape.rank() - 1];
  const std::int64_t packed = has_packs(shape, formula, lanes) ? columns / lanes * lanes : 0;
  const OperandWalk kept = split_axes(shape, formula, 1)[0];
  if (kept.count() == shape.elements()) {
    auto* map_packs = map_columns<T, lanes>;
    if constexpr (std::is_same_v<Wide<T>, float>) {
      if (formula.rule == Rule::add) map_packs = map_columns<T, lanes, Rule::add>;
      if (formula.rule == Rule::multiply) map_packs = map_columns<T, lanes, Rule::multiply>;
    }
    map_packs(shape, formula, 0, packed, device);
    map_columns<T, 1>(shape, formula, packed, columns, device);
    return;
  }
  const Tensor scratch =
      (packed == columns ? sum_blocks<T, lanes> : sum_blocks<T, 1>)(pass, formula, kept.count(),
                                                                    device);
  auto* partials = pointer_to<Wide<T>>(scratch);
  std::int64_t blocks = scratch.shape()[0];
  do {
    const std::int64_t count = blocks;
    blocks = divide_up(count, block_terms);
    launch(device, blocks * kept.count(),
           FoldBlocks<T>{kept, count, blocks, partials, formula.out.data, formula.accumulate});
  } while (blocks > 1);
}

}  // namespace

void run_pass(const Pass& pass, const Device& device) {
  visit_elements(pass.dtype, [&](auto type) {
    for (std::size_t i = 0; i < pass.formula_count; ++i) {
      run_formula<typename decltype(type)::type>(pass, pass.formulas[i], device);
    }
  });
}

}  // namespace gradsum::gpu
