// What each Rule does to one element. There is no include guard: a back end includes this text
// inside its own namespace, once for each instruction set, after <cmath>, <type_traits> and
// kernels/src/broadcast.h, and with GRADSUM_ELEMENT_RULE defined as the attributes of its
// functions.
//
// V is a float, a double, a vector of either, a Complex, or an unsigned integer that holds the bits
// of a signed one, so that it wraps. `ops` gives negate(x).

/// Unlike std::complex it calls no library, so it vectorises and runs on any device.
template <class T>
struct Complex {
  T real;
  T imaginary;
};

template <class T>
GRADSUM_ELEMENT_RULE Complex<T> operator-(Complex<T> x) {
  return {-x.real, -x.imaginary};
}

template <class T>
GRADSUM_ELEMENT_RULE Complex<T> operator+(Complex<T> x, Complex<T> y) {
  return {x.real + y.real, x.imaginary + y.imaginary};
}

template <class T>
GRADSUM_ELEMENT_RULE Complex<T> operator-(Complex<T> x, Complex<T> y) {
  return {x.real - y.real, x.imaginary - y.imaginary};
}

template <class T>
GRADSUM_ELEMENT_RULE Complex<T> operator*(Complex<T> x, Complex<T> y) {
  return {x.real * y.real - x.imaginary * y.imaginary, x.real * y.imaginary + x.imaginary * y.real};
}

/// Smith's method, which never squares the divisor.
template <class T>
GRADSUM_ELEMENT_RULE Complex<T> operator/(Complex<T> x, Complex<T> y) {
  if (y.imaginary == 0) return {x.real / y.real, x.imaginary / y.real};
  if (std::abs(y.real) < std::abs(y.imaginary)) {
    x = {x.imaginary, -x.real};
    y = {y.imaginary, -y.real};
  }
  const T ratio = y.imaginary / y.real;
  const T scale = y.real + y.imaginary * ratio;
  return {(x.real + x.imaginary * ratio) / scale, (x.imaginary - x.real * ratio) / scale};
}

template <class V>
GRADSUM_ELEMENT_RULE V conjugate(V x) {
  return x;
}

template <class T>
GRADSUM_ELEMENT_RULE Complex<T> conjugate(Complex<T> x) {
  return {x.real, -x.imaginary};
}

/// False for a division by zero, and for the lowest integer over -1.
template <class V>
GRADSUM_ELEMENT_RULE bool has_quotient(V x, V y) {
  constexpr V minus_one = ~V{0};
  return y != 0 && (y != minus_one || x != minus_one / 2 + 1);
}

/// Integers must have a quotient, which is truncated towards zero.
template <class V>
GRADSUM_ELEMENT_RULE V quotient(V x, V y) {
  if constexpr (std::is_integral_v<V>) {
    using Signed = std::make_signed_t<V>;
    return static_cast<V>(static_cast<Signed>(x) / static_cast<Signed>(y));
  } else {
    return x / y;
  }
}

/// Inputs past the rule's arity are ignored. In a backward pass, x is the incoming gradient.
template <Rule rule, class Ops, class V>
GRADSUM_ELEMENT_RULE V evaluate(Ops ops, V x, V y, V z) {
  if constexpr (rule == Rule::copy) {
    return x;
  } else if constexpr (rule == Rule::negate) {
    return ops.negate(x);
  } else if constexpr (rule == Rule::add) {
    return x + y;
  } else if constexpr (rule == Rule::subtract) {
    return x - y;
  } else if constexpr (rule == Rule::multiply) {
    return x * y;
  } else if constexpr (rule == Rule::divide) {
    return quotient(x, y);
  } else if constexpr (rule == Rule::multiply_by_conjugate) {
    return x * conjugate(y);
  } else if constexpr (rule == Rule::divide_by_conjugate) {
    return x / conjugate(y);
  } else {
    static_assert(rule == Rule::divisor_gradient);
    // Of y / z. Dividing twice stays in range where z * z would not.
    return ops.negate(x * conjugate(y / z / z));
  }
}
