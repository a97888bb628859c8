#pragma once

#include <string>
#include <vector>

#include "examples/train/data/problem.h"
#include "examples/train/model.h"
#include "examples/train/settings.h"

// A feature's id is a hash, so an export needs its name from elsewhere. Names are kept in a table
// beside the model's, and so go wherever its checkpoints go, from one day's files to the next.

namespace gradsum::train {

/// Collective. After any load, which brings the names of earlier jobs.
Table names_table(Worker& worker, const Settings& settings);

/// Collective. Adds the names in the training files: with a model, only those that it has rows for.
void store_names(Worker& worker, const Problem& problem, const Settings& settings,
                 const Model* model);

/// A FeatureName that owns its text.
struct StoredName {
  std::uint32_t field = 0;
  FeatureName::Kind kind = FeatureName::Kind::category;
  std::string text{};
  std::uint8_t bucket = 0;
  std::int64_t id = 0;

  auto operator<=>(const StoredName&) const = default;
};

/// In order. A feature has one for each way in which the files spelt it.
std::vector<StoredName> read_names(const Table& names);

}  // namespace gradsum::train
