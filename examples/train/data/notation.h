#pragma once

#include "examples/train/data/layout.h"

namespace gradsum::train {

/// The decimal mark that the first rows of a file show, in the cells that may be numbers. Failing
/// that it is `usual`, if known, or what the separator or the format implies.
Decimal find_decimal(const Layout& layout, Format format, Decimal usual);

}  // namespace gradsum::train
