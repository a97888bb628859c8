#pragma once

#include <gradsum/kernels/add_n.h>

#include <string_view>

namespace gradsum {

/// add_n, with errors that name `operation`.
Gradient named_sum(std::vector<Gradient> inputs, const KernelOptions& options,
                   std::string_view operation);

}  // namespace gradsum
