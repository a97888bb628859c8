#pragma once

#include <string>

#include "examples/train/options.h"
#include "examples/train/result.h"

namespace gradsum::train {

/// Both end with a newline. `test` is absent without a labelled test file.
std::string text_report(const Result& result);
std::string json_report(const Options& options, const Result& result);

}  // namespace gradsum::train
