#pragma once

#include <gradsum/core/tensor.h>

#include <array>
#include <cmath>
#include <variant>

#include "core/src/host_device.h"

// What the tape's own kernels do to one element. Each ignores the inputs that it does not name.

namespace gradsum::pointwise {

/// exp only sees arguments up to 0, so it cannot overflow.
template <class T>
GRADSUM_HD T logistic(T x) {
  const T small = std::exp(-std::abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

struct Relu {
  /// In this order a NaN goes through.
  template <class T>
  GRADSUM_HD T operator()(T x, T, T) const {
    return x < 0 ? 0 : x;
  }
};

struct ReluBackward {
  template <class T>
  GRADSUM_HD T operator()(T g, T y, T) const {
    return y <= 0 ? 0 : g;
  }
};

struct Sigmoid {
  template <class T>
  GRADSUM_HD T operator()(T x, T, T) const {
    return logistic(x);
  }
};

struct SigmoidBackward {
  template <class T>
  GRADSUM_HD T operator()(T g, T y, T) const {
    return g * y * (1 - y);
  }
};

struct LogisticLoss {
  template <class T>
  GRADSUM_HD T operator()(T s, T t, T) const {
    return (s < 0 ? -t : 1 - t) * s + std::log1p(std::exp(-std::abs(s)));
  }
};

struct LogisticByScore {
  template <class T>
  GRADSUM_HD T operator()(T g, T s, T t) const {
    return g * (logistic(s) - t);
  }
};

struct LogisticByTarget {
  template <class T>
  GRADSUM_HD T operator()(T g, T s, T) const {
    return -g * s;
  }
};

using Rule = std::variant<Relu, ReluBackward, Sigmoid, SigmoidBackward, LogisticLoss,
                          LogisticByScore, LogisticByTarget>;

/// Contiguous, and all float32 or all float64.
using Inputs = std::array<Tensor, 3>;

/// A rule on the elements of a call.
template <class Chosen, class T>
struct Map {
  GRADSUM_HD void operator()(std::int64_t i) const { out[i] = Chosen()(x[i], y[i], z[i]); }

  const T* x;
  const T* y;
  const T* z;
  T* out;
};

/// Calls `run` with the Map for `rule` and the dtype.
template <class Run>
void with_map(const Rule& rule, const Inputs& in, const Tensor& out, const Run& run) {
  const auto bind = [&](auto chosen, auto zero) {
    using T = decltype(zero);
    run(Map<decltype(chosen), T>{in[0].data<const T>(), in[1].data<const T>(),
                                 in[2].data<const T>(), out.data<T>()});
  };
  std::visit(
      [&](auto chosen) { out.dtype() == DType::float64 ? bind(chosen, 0.0) : bind(chosen, 0.0F); },
      rule);
}

void map_on_gpu(const Rule& rule, const Inputs& inputs, const Tensor& out);

}  // namespace gradsum::pointwise
