#pragma once

#include <gradsum/kernels/optimizer.h>

#include <cstdint>
#include <variant>

// An optimizer's settings at one step, reduced to the plain floats that its loop needs. `planes` is
// the number of floats of state for each value; plane p of n values starts at state + p * n.

namespace gradsum {

struct SgdStep {
  static constexpr int planes = 0;
  float lr;
  float weight_decay;
};

struct MomentumStep {
  static constexpr int planes = 1;
  float lr;
  float weight_decay;
  float momentum;
  bool nesterov;
};

struct AdagradStep {
  static constexpr int planes = 1;
  float lr;
  float weight_decay;
  float eps;
};

/// Its state is one float for the whole row.
struct RowwiseAdagradStep {
  AdagradStep adagrad;
};

struct AdamStep {
  static constexpr int planes = 2;
  float lr;
  float weight_decay;
  float mean_rate;
  float square_rate;
  float eps;
  /// What decoupled weight decay leaves of a value.
  float shrink;
};

struct FtrlStep {
  static constexpr int planes = 2;
  float inverse_lr;
  float beta;
  float l1;
  float l2;
};

using StepRule =
    std::variant<SgdStep, MomentumStep, AdagradStep, RowwiseAdagradStep, AdamStep, FtrlStep>;

/// `step` is the t of the rule, from 1.
StepRule rule_at(const Optimizer& optimizer, std::int64_t step);

}  // namespace gradsum
