#pragma once

#include <array>
#include <variant>

// Update rules. Below, w is a value, g its gradient plus weight_decay * w, and t the number of
// steps in which its table or parameter got a push, this one included. A rule only runs on rows
// that have a gradient, so momentum and weight decay are lazy. Where a denominator is 0, w stays as
// it is.

namespace gradsum {

/// b = momentum * b + g;  w -= lr * (nesterov ? g + momentum * b : b)
struct Sgd {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

/// s += g^2;  w -= lr / (1 + (t - 1) * lr_decay) * g / (sqrt(s) + eps)
struct Adagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
};

/// Adagrad with one s for each row, which grows by the row's mean of g^2. For tables only.
struct RowwiseAdagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
};

/// m += (1 - betas[0]) * (g - m);  v += (1 - betas[1]) * (g^2 - v);
/// w -= lr * sqrt(1 - betas[1]^t) / (1 - betas[0]^t) * m / (sqrt(v) + eps), as PyTorch's
/// SparseAdam.
struct Adam {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  /// As AdamW: the decay is no part of g, and w is first multiplied by 1 - lr * weight_decay.
  bool decoupled_weight_decay = false;
};

/// FTRL-Proximal (McMahan et al., 2013). z += g - (sqrt(n + g^2) - sqrt(n)) / lr * w;  n += g^2;
/// w = |z| <= l1 ? 0 : (sign(z) * l1 - z) / ((beta + sqrt(n)) / lr + l2). `lr` must be above 0.
struct Ftrl {
  double lr = 0.1;
  double beta = 1;
  double l1 = 0;
  double l2 = 0;
  double initial_accumulator_value = 0;
};

using Optimizer = std::variant<Sgd, Adagrad, RowwiseAdagrad, Adam, Ftrl>;

}  // namespace gradsum
