#include "examples/train/upgrade.h"

#include <nlohmann/json.hpp>

#include "examples/train/data/random.h"

namespace gradsum::train {
namespace {

/// Version 1 kept a float32 row for every feature.
void upgrade_version_one(nlohmann::json& json) {
  json.at("flags").update({{"--min-count", "1"}, {"--storage", "f32"}});
  json.at("settings")
      .update({{"min_count", 1}, {"evict_after_steps", nullptr}, {"storage", "f32"}});
}

/// Version 2 had no weights, lists, ranking or trials, and no names for Criteo's columns.
void upgrade_version_two(nlohmann::json& json) {
  json.update({{"base", 0}, {"chosen", ""}, {"rehearsal", nullptr}, {"chained_fingerprint", true}});
  nlohmann::json& data = json.at("data");
  data.update({{"lists", nlohmann::json::array()},
               {"ignored", nlohmann::json::array()},
               {"weight", ""},
               {"numbered_cells", 0},
               {"in_place", true},
               {"interactions", false}});
  if (data.at("format") == "criteo")
    data.update({{"label", "label"}, {"features", criteo_names()}});
  data.at("labels")["usual_weight"] = nullptr;
  for (nlohmann::json& column : data.at("encoding").at("columns")) {
    column.update({{"exact_digits", false}, {"list_separators", ""}, {"blank", false}});
  }
  nlohmann::json& history = json.at("history");
  history["weight_sum"] = history.at("rows_done");
  for (nlohmann::json& epoch : history.at("epochs")) {
    if (!epoch.at("validation").is_null()) epoch["validation"]["ranks"] = nullptr;
  }
}

}  // namespace

void upgrade_metadata(nlohmann::json& json, int version) {
  if (version < 2) upgrade_version_one(json);
  if (version < 3) upgrade_version_two(json);
}

void upgrade_place_in_data(SavedJob& job, const Dataset& train) {
  std::uint64_t hash = 0;
  for (const Layout& layout : train.layouts()) hash = hash_layout(hash, layout);
  for (std::size_t i = 0; i < train.chunks().size(); ++i) {
    train.read_chunk(
        i, [&](const Row& row, std::int64_t /*number*/) { hash = hash_text(hash, row.text); });
  }
  if (hash != job.fingerprint) return;
  job.fingerprint = train.fingerprint();
  job.chained_fingerprint = false;
  // Files larger than the window were shuffled in another way. So that no row is missed, the epoch
  // that was under way begins again.
  if (RowStore::bytes_for(train.rows(), train.bytes()) >= job.settings.window_bytes)
    job.history.current = {};
}

}  // namespace gradsum::train
