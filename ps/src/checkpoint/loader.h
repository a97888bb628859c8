#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ps/src/checkpoint/part.h"
#include "ps/src/tables/catalog.h"

namespace gradsum::ps {

/// Reads a checkpoint into a shard. There is no room for two copies of the tables, so it reads
/// twice: first the shards share out the files to verify, and only then does each replace its own.
class Loader {
 public:
  /// Starts verifying.
  Loader(const ShardOptions& options, const VerifyPart& request);

  /// Reads about `bytes`, and returns whether verifying or restoring is done.
  bool advance(std::size_t bytes) { return work_.advance(bytes); }
  /// Of the verifying or the restoring.
  Extent extent() const;
  /// Throws Error if an even share of the checkpoint is past the shard's memory limit.
  void require_room(Catalog& catalog) const;
  /// Throws Error unless verifying is done and the catalog has the checkpoint's tables.
  void require_ready(const Catalog& catalog);
  /// Empties the catalog's tables, and starts restoring.
  void restore(Catalog& catalog);

  const std::string& path() const { return path_; }
  const Manifest& manifest() const { return manifest_; }
  /// Whether the tables keep their rows by the rules that they were saved with. If not, they hold
  /// other things than the files, and no increment can rest on those.
  bool keeps_rules() const { return keeps_rules_; }
  /// On the first shard, in the catalog's order.
  std::vector<Array<float>> replicas() const;

 private:
  /// Where one table or parameter goes.
  struct Target {
    const Catalog::Entry* entry = nullptr;
    const Declaration* saved = nullptr;
    /// Whether it takes the optimizer's state too.
    bool with_state = true;
    /// The elements of a parameter that this shard restores.
    Range range{};
    /// How many of those the files have had.
    std::size_t found = 0;
    /// A replicated parameter's values and state, which the first shard reads for the workers.
    std::shared_ptr<std::vector<float>> replica{};
  };

  /// `saved` as it is to be loaded into the catalog's variable of that number.
  SavedVariable wanted(std::size_t table, const SavedVariable& saved) const;
  Target make_target(const Catalog::Entry& entry, const Declaration& saved, bool with_state) const;
  /// With as many shards as wrote it, rows lie where they did.
  bool has_own_rows(const SavedFile& file) const {
    return file.shards != options_.shards || file.shard == options_.shard;
  }
  /// Plans the reading of the first file from `index` on that can hold something of this shard's.
  void plan_file(std::size_t index, Catalog& catalog);
  void plan_table(std::uint32_t table, Catalog& catalog);
  void plan_elements(const SavedElements& saved, Target& target);

  const ShardOptions& options_;
  std::string path_;
  Manifest manifest_;
  std::vector<Optimizer> fresh_;
  Work work_;
  std::vector<Target> targets_;
  std::shared_ptr<void> cache_hold_;
  std::optional<TensorReader> file_;
  bool keeps_rules_ = true;
  /// How many of the checkpoint's links it has restored.
  std::uint32_t links_ = 0;
  /// About how much it restores, once it does.
  std::uint64_t restored_bytes_ = 0;
};

}  // namespace gradsum::ps
