#pragma once

#include <gradsum/core/tensor.h>

#include <span>
#include <vector>

#include "worker/src/collectives/group.h"

namespace gradsum::detail {

/// The sums of the members' `tensors`, position by position, divided by `divisor`. The members have
/// agreed on shapes and dtypes.
std::vector<Tensor> allreduce_among(const Group& group, std::span<const Tensor> tensors,
                                    int divisor);

}  // namespace gradsum::detail
