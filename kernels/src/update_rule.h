#pragma once

#include <gradsum/kernels/optimizer.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace gradsum {

/// Throws Error, starting with `operation`, that names the first setting out of range.
void validate(const Optimizer& optimizer, std::string_view operation);

/// Every setting, with enough digits that different optimizers give different text.
std::string to_string(const Optimizer& optimizer);

/// The number of floats of state that go with `width` values.
std::size_t state_width(const Optimizer& optimizer, std::size_t width);

/// Whether either can go on from the state that the other has left.
bool have_same_state(const Optimizer& a, const Optimizer& b);

/// The least gradient that is too large for `optimizer`, whose state may hold its square.
float gradient_limit(const Optimizer& optimizer);

/// Writes the first state of `width` values.
void initialise_state(const Optimizer& optimizer, std::size_t width, float* state);

}  // namespace gradsum
