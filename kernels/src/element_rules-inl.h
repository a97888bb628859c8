// What each optimizer does to one value. There is no include guard: a back end includes this text
// inside its own namespace, once for each instruction set, after kernels/src/step_rule.h and with
// GRADSUM_ELEMENT_RULE defined as the attributes of its functions.
//
// V is a float or a vector of floats, with + - * and /. `ops` gives constant(float), sqrt(x),
// abs(x), copy_sign(magnitude, sign), if_zero(x, then, otherwise) and if_above(x, y, then,
// otherwise).

/// A value and its state; a rule uses the first `planes` of the state.
template <class V>
struct Element {
  V w;
  V plane0;
  V plane1;
};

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
  return {old.w - ops.constant(rule.lr) * direction, m, v};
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
