#pragma once

#include <nlohmann/json_fwd.hpp>

#include "examples/train/saved_job.h"

// What turns the stored state of earlier releases into today's.

namespace gradsum::train {

/// From `version` to the current one.
void upgrade_metadata(nlohmann::json& json, int version);

/// For a job of version 1 or 2, given what may be its training files. If they are, it gets their
/// fingerprint of today.
void upgrade_place_in_data(SavedJob& job, const Dataset& train);

}  // namespace gradsum::train
