// What each optimizer does to one value. There is no include guard: a back end includes this text
// inside its own namespace, once for each instruction set, after kernels/src/step_rule.h and with
// GRADSUM_ELEMENT_RULE defined as the attributes of its functions.
//
// V is a float or a vector of floats, with + - * and /. `ops` gives constant(float), sqrt(x),
// all_finite(x), abs(x), copy_sign(magnitude, sign), if_zero(x, then, otherwise) and if_above(x, y,
// then, otherwise).

/// A value and its state; a rule uses the first `planes` of the state.
template <class V>
struct Element {
  V w;
  V plane0;
  V plane1;
};

/// 0 where `x` is finite, and otherwise NaN. Sums of these test many values at once.
template <class Ops, class V>
GRADSUM_ELEMENT_RULE V nan_unless_finite(Ops ops, V x) {
  return x * ops.constant(0);
}

template <class Ops, class V>
GRADSUM_ELEMENT_RULE V decayed(Ops ops, float weight_decay, V g, V w) {
  return g + ops.constant(weight_decay) * w;
}

template <class Ops, class V>
GRADSUM_ELEMENT_RULE V quotient_or_zero(Ops ops, V numerator, V denominator) {
  return ops.if_zero(denominator, ops.constant(0), numerator / denominator);
}

/// What Adagrad takes off a value, given the new sum of squares.
template <class Ops, class V>
GRADSUM_ELEMENT_RULE V adagrad_change(Ops ops, const AdagradStep& rule, V g, V squares) {
  return ops.constant(rule.lr) *
         quotient_or_zero(ops, g, ops.sqrt(squares) + ops.constant(rule.eps));
}

template <class Ops, class V>
GRADSUM_ELEMENT_RULE Element<V> apply(Ops ops, const SgdStep& rule, V gradient, Element<V> old) {
  const V g = decayed(ops, rule.weight_decay, gradient, old.w);
  return {old.w - ops.constant(rule.lr) * g, old.plane0, old.plane1};
}

template <class Ops, class V>
GRADSUM_ELEMENT_RULE Element<V> apply(Ops ops, const MomentumStep& rule, V gradient,
                                      Element<V> old) {
  const V g = decayed(ops, rule.weight_decay, gradient, old.w);
  const V b = ops.constant(rule.momentum) * old.plane0 + g;
  const V direction = rule.nesterov ? g + ops.constant(rule.momentum) * b : b;
  return {old.w - ops.constant(rule.lr) * direction, b, old.plane1};
}

template <class Ops, class V>
GRADSUM_ELEMENT_RULE Element<V> apply(Ops ops, const AdagradStep& rule, V gradient,
                                      Element<V> old) {
  const V g = decayed(ops, rule.weight_decay, gradient, old.w);
  const V s = old.plane0 + g * g;
  return {old.w - adagrad_change(ops, rule, g, s), s, old.plane1};
}

template <class Ops, class V>
GRADSUM_ELEMENT_RULE Element<V> apply(Ops ops, const AdamStep& rule, V gradient, Element<V> old) {
  const V g = decayed(ops, rule.weight_decay, gradient, old.w);
  const V m = old.plane0 + ops.constant(rule.mean_rate) * (g - old.plane0);
  const V v = old.plane1 + ops.constant(rule.square_rate) * (g * g - old.plane1);
  const V direction = quotient_or_zero(ops, m, ops.sqrt(v) + ops.constant(rule.eps));
  return {old.w * ops.constant(rule.shrink) - ops.constant(rule.lr) * direction, m, v};
}

template <class Ops, class V>
GRADSUM_ELEMENT_RULE Element<V> apply(Ops ops, const FtrlStep& rule, V g, Element<V> old) {
  const V inverse_lr = ops.constant(rule.inverse_lr);
  const V l1 = ops.constant(rule.l1);
  const V n = old.plane1 + g * g;
  const V root = ops.sqrt(n);
  // The difference of the two roots, in a form that does not cancel when n is large.
  const V growth = quotient_or_zero(ops, g * g, root + ops.sqrt(old.plane1));
  const V z = old.plane0 + (g - growth * inverse_lr * old.w);
  const V denominator = (ops.constant(rule.beta) + root) * inverse_lr + ops.constant(rule.l2);
  const V shrunk = (ops.copy_sign(l1, z) - z) / denominator;
  const V w = ops.if_above(ops.abs(z), l1, shrunk, ops.constant(0));
  return {ops.if_zero(denominator, old.w, w), z, n};
}

/// Applies `rule`, except where the value or its state would not be finite. There it keeps `old`,
/// and makes `overflow` NaN.
template <class Ops, class Rule, class V>
GRADSUM_ELEMENT_RULE Element<V> apply_finite(Ops ops, const Rule& rule, V gradient, Element<V> old,
                                             V& overflow) {
  Element<V> next = apply(ops, rule, gradient, old);
  // A finite sum has finite terms, and this one test is all that the usual update pays.
  V sum = next.w;
  if constexpr (Rule::planes > 0) sum = sum + next.plane0;
  if constexpr (Rule::planes > 1) sum = sum + next.plane1;
  if (ops.all_finite(sum)) [[likely]]
    return next;

  V bad = nan_unless_finite(ops, next.w);
  if constexpr (Rule::planes > 0) bad = bad + nan_unless_finite(ops, next.plane0);
  if constexpr (Rule::planes > 1) bad = bad + nan_unless_finite(ops, next.plane1);
  overflow = overflow + bad;
  next.w = ops.if_zero(bad, next.w, old.w);
  if constexpr (Rule::planes > 0) next.plane0 = ops.if_zero(bad, next.plane0, old.plane0);
  if constexpr (Rule::planes > 1) next.plane1 = ops.if_zero(bad, next.plane1, old.plane1);
  return next;
}

/// The same for w - change, which is all that RowwiseAdagrad does to one value.
template <class Ops, class V>
GRADSUM_ELEMENT_RULE V moved_finite(Ops ops, V w, V change, V& overflow) {
  if (ops.all_finite(w - change)) [[likely]]
    return w - change;
  const V bad = nan_unless_finite(ops, w - change);
  overflow = overflow + bad;
  return ops.if_zero(bad, w - change, w);
}
