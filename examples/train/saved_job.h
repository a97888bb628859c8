#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "examples/train/data/problem.h"
#include "examples/train/history.h"
#include "examples/train/settings.h"

namespace gradsum::train {

/// Values by the flag's name, as text. That of a flag which was left out is empty.
using Flags = std::map<std::string, std::string>;

/// What a checkpoint holds beside the tables: all that is needed to go on, or to score a file.
struct SavedJob {
  /// Those that shape the model, with the values that were chosen for any that were left out.
  Flags flags{};
  /// Without those that a later run may change.
  Settings settings{};
  Learnt learnt{};
  bool generated = false;
  std::uint64_t fingerprint = 0;
  /// Whether that is a hash of version 1 or 2, for upgrade_place_in_data.
  bool chained_fingerprint = false;
  /// A hash of the data and the flags of the model that --init-from named, or 0.
  std::uint64_t base = 0;
  /// What the trials chose, as flags.
  std::string chosen{};
  /// Of a small file: the run without the held-out rows, which found the number of epochs.
  std::optional<History> rehearsal{};
  History history{};

  /// The run that held rows out, if either did.
  const History& judged() const { return rehearsal ? *rehearsal : history; }
  std::int64_t epochs_max() const { return rehearsal ? rehearsal->best_epoch : settings.epochs; }
};

/// Versioned JSON, from which every number and every byte of text comes back exactly.
std::string to_metadata(const SavedJob& job);
/// Throws Error, naming `folder`, for text of another program or a later version.
SavedJob from_metadata(const std::string& text, const std::string& folder);

}  // namespace gradsum::train
