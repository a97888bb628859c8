#pragma once

#include <string>
#include <vector>

#include "examples/train/data/problem.h"

namespace gradsum::train {

/// The CSV columns that are read as amounts but may be codes: their values are integers, some
/// recur, and values that are close have labels no more alike than any others.
std::vector<std::string> possible_codes(const Problem& problem, const RowStore& sample);

}  // namespace gradsum::train
