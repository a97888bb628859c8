#pragma once

#include <gradsum/core/tensor.h>

#include <span>
#include <vector>

#include "worker/src/collectives/group.h"

namespace gradsum::detail {

/// What the members of an allreduce must agree on. Throws Error if these cannot be reduced.
Group::Intent prepare_allreduce(std::span<const Tensor> tensors, Reduce reduce);

/// The sums of the members' `tensors`, position by position and in rank order, divided by
/// `divisor`. The members have agreed on shapes and dtypes.
std::vector<Tensor> allreduce_among(const Group& group, std::span<const Tensor> tensors,
                                    int divisor);

}  // namespace gradsum::detail
