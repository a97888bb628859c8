#pragma once

#include <cstdint>

#include "examples/train/data/inputs.h"

namespace gradsum::train {

/// The error that no model can get below on planted ratings.
constexpr double planted_noise = 0.3;

/// Ratings that are the dot products of hidden user and item vectors, plus noise.
Inputs planted_ratings(std::uint64_t seed);

}  // namespace gradsum::train
