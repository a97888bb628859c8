#include "examples/train/saved_job.h"

#include <fmt/format.h>

#include <charconv>
#include <nlohmann/json.hpp>

#include "examples/train/upgrade.h"

// Each type lists its members once, for both directions. The keys are a stored format: a change
// needs a new version, and a step in upgrade.cc.

namespace gradsum::train {
namespace {

using Json = nlohmann::json;

constexpr std::string_view program = "gradsum-train";
constexpr int version = 3;

void members(auto& field, NumericFeature::State& state) {
  field("edges", state.edges);
  field("distinct", state.distinct);
  field("centre", state.centre);
  field("spread", state.spread);
}

void members(auto& field, NumericFeature& numeric) {
  NumericFeature::State state = numeric.state();
  members(field, state);
  numeric = NumericFeature(std::move(state));
}

void members(auto& field, Column& column) {
  field("feature", column.feature);
  field("field", column.field);
  field("key", column.key);
  field("numeric", column.numeric);
  field("linear", column.linear);
  field("exact", column.exact);
  field("exact_digits", column.exact_digits);
  field("list_separators", column.list_separators);
  field("categories", column.categories);
  field("blank", column.blank);
}

/// Few have buckets, and there may be a great many.
struct SpecialFeatures {
  std::vector<std::uint64_t> ids;
  std::vector<double> sizes;
  std::vector<std::optional<NumericFeature>> numerics;
};

void members(auto& field, Encoding& encoding) {
  field("columns", encoding.columns);
  field("fields", encoding.fields);
  field("usual_size", encoding.usual_size);
  SpecialFeatures lists;
  for (const auto& [id, feature] : encoding.special) {
    lists.ids.push_back(id);
    lists.sizes.push_back(feature.size);
    lists.numerics.emplace_back();
    if (feature.numeric.distinct() > 0) lists.numerics.back() = feature.numeric;
  }
  field("special_ids", lists.ids);
  field("special_sizes", lists.sizes);
  field("special_numerics", lists.numerics);
  for (std::size_t i = 0; i < lists.ids.size(); ++i) {
    encoding.special[lists.ids[i]] = {.size = lists.sizes.at(i),
                                      .numeric = lists.numerics.at(i).value_or(NumericFeature())};
  }
}

void members(auto& field, Labels::Class& known) {
  field("text", known.text);
  field("number", known.number);
}

void members(auto& field, Labels::State& labels) {
  field("task", labels.task);
  field("positive", labels.positive);
  field("negative", labels.negative);
  field("base_score", labels.base_score);
  field("mean", labels.mean);
  field("scale", labels.scale);
  field("low", labels.low);
  field("high", labels.high);
  field("usual_weight", labels.usual_weight);
}

void members(auto& field, Learnt& learnt) {
  field("format", learnt.schema.format);
  field("separator", learnt.schema.separator);
  field("label", learnt.schema.label);
  field("features", learnt.schema.features);
  field("categorical", learnt.schema.categorical);
  field("lists", learnt.schema.lists);
  field("ignored", learnt.schema.ignored);
  field("weight", learnt.schema.weight);
  field("numbered_cells", learnt.schema.numbered_cells);
  field("in_place", learnt.schema.in_place);
  field("interactions", learnt.schema.interactions);
  field("decimal", learnt.notation.given);
  field("first_separator", learnt.notation.first_separator);
  field("first_decimal", learnt.notation.first_decimal);
  field("labels", learnt.labels);
  field("encoding", learnt.encoding);
  field("mean_features", learnt.features);
}

void members(auto& field, Settings& settings) {
  field("model", settings.model);
  field("dim", settings.dim);
  field("epochs", settings.epochs);
  field("patience", settings.patience);
  field("batch", settings.batch);
  field("optimizer", settings.optimizer_name);
  field("lr", settings.lr);
  field("dense_lr", settings.dense_lr);
  field("accumulator", settings.accumulator);
  field("l2", settings.l2);
  field("init_std", settings.init_std);
  field("validation", settings.validation);
  field("seed", settings.seed);
  field("window_bytes", settings.window_bytes);
  field("min_count", settings.min_count);
  field("evict_after_steps", settings.evict_after_steps);
  field("storage", settings.storage);
}

void members(auto& field, Ranks& ranks) {
  field("recall", ranks.recall);
  field("ndcg", ranks.ndcg);
  field("popular_recall", ranks.popular_recall);
  field("popular_ndcg", ranks.popular_ndcg);
  field("users", ranks.users);
}

void members(auto& field, Quality& quality) {
  field("loss", quality.loss);
  field("auc", quality.auc);
  field("ranks", quality.ranks);
}

void members(auto& field, Epoch& epoch) {
  field("train_loss", epoch.train_loss);
  field("validation", epoch.validation);
  field("seconds", epoch.seconds);
}

void members(auto& field, History& history) {
  field("train_rows", history.train_rows);
  field("validation_rows", history.validation_rows);
  field("epochs", history.epochs);
  field("best_epoch", history.best_epoch);
  field("rows_done", history.current.rows);
  field("loss_sum", history.current.loss_sum);
  field("weight_sum", history.current.weight_sum);
  field("seconds", history.current.seconds);
  field("finished", history.finished);
}

void members(auto& field, SavedJob& job) {
  field("flags", job.flags);
  field("settings", job.settings);
  field("data", job.learnt);
  field("generated", job.generated);
  field("fingerprint", job.fingerprint);
  field("chained_fingerprint", job.chained_fingerprint);
  field("base", job.base);
  field("chosen", job.chosen);
  field("rehearsal", job.rehearsal);
  field("history", job.history);
}

/// JSON takes only UTF-8, and the user's files may hold any bytes.
std::string escape(const std::string& text) {
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    escaped += byte >= 0x80 || c == '%' ? fmt::format("%{:02X}", byte) : std::string(1, c);
  }
  return escaped;
}

std::string unescape(const std::string& escaped) {
  std::string text;
  for (std::size_t i = 0; i < escaped.size(); ++i) {
    auto byte = static_cast<unsigned char>(escaped[i]);
    if (byte == '%' && i + 2 < escaped.size()) {
      std::from_chars(&escaped[i + 1], &escaped[i + 3], byte, 16);
      i += 2;
    }
    text += static_cast<char>(byte);
  }
  return text;
}

constexpr Format last_of(Format /*any*/) { return Format::criteo; }
constexpr Decimal last_of(Decimal /*any*/) { return Decimal::comma; }
constexpr Task last_of(Task /*any*/) { return Task::ranking; }
constexpr ModelKind last_of(ModelKind /*any*/) { return ModelKind::deepfm; }
constexpr Precision last_of(Precision /*any*/) { return Precision::f16; }

template <class Enum>
Enum named(const std::string& name) {
  for (int i = 0; i <= static_cast<int>(last_of(Enum{})); ++i) {
    if (to_string(static_cast<Enum>(i)) == name) return static_cast<Enum>(i);
  }
  throw Error(fmt::format("unknown name {}", quote(name)));
}

template <class T>
concept Optional = requires(T value) {
  value.has_value();
};
template <class T>
concept List = requires(T value) {
  value.emplace_back();
};

template <class T>
Json write(T& value) {
  Json json;
  const auto field = [&](const std::string& key, auto& member) { json[key] = write(member); };
  if constexpr (std::is_arithmetic_v<T>) {
    json = value;
  } else if constexpr (std::is_enum_v<T>) {
    json = to_string(value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    json = escape(value);
  } else if constexpr (std::is_same_v<T, Flags>) {
    for (auto& [name, text] : value) field(name, text);
  } else if constexpr (Optional<T>) {
    if (value) json = write(*value);
  } else if constexpr (List<T>) {
    json = Json::array();
    for (auto& item : value) json.push_back(write(item));
  } else {
    members(field, value);
  }
  return json;
}

template <class T>
void read(const Json& json, T& value) {
  const auto field = [&](const std::string& key, auto& member) { read(json.at(key), member); };
  if constexpr (std::is_arithmetic_v<T>) {
    json.get_to(value);
  } else if constexpr (std::is_enum_v<T>) {
    value = named<T>(json.get<std::string>());
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = unescape(json.get<std::string>());
  } else if constexpr (std::is_same_v<T, Flags>) {
    for (auto item = json.begin(); item != json.end(); ++item) field(item.key(), value[item.key()]);
  } else if constexpr (Optional<T>) {
    if (!json.is_null()) read(json, value.emplace());
  } else if constexpr (List<T>) {
    for (const Json& item : json) read(item, value.emplace_back());
  } else {
    members(field, value);
  }
}

/// Refuses what would index out of bounds or divide by zero.
void check(const SavedJob& job) {
  const Learnt& learnt = job.learnt;
  const std::vector<Column>& columns = learnt.encoding.columns;
  const History& history = job.history;
  bool sound = learnt.schema.format == Format::libsvm
                   ? learnt.encoding.fields > 0 && learnt.encoding.fields <= 1 << 16
                   : !columns.empty();
  for (std::size_t i = 0; i < columns.size(); ++i) {
    sound = sound && columns[i].field == i && columns[i].feature < learnt.schema.features.size();
  }
  const Schema& schema = learnt.schema;
  sound =
      sound &&
      (schema.format != Format::ratings || (schema.features.size() == 2 && columns.size() == 2)) &&
      (learnt.labels.task != Task::ranking || schema.format == Format::ratings) &&
      (!job.rehearsal || (job.rehearsal->best_epoch >= 1 &&
                          job.rehearsal->best_epoch <= std::ssize(job.rehearsal->epochs)));
  if (!sound || learnt.features < 1 || job.settings.batch < 1 || job.settings.window_bytes < 1 ||
      history.best_epoch < (history.finished ? 1 : 0) ||
      history.best_epoch > std::ssize(history.epochs)) {
    throw Error("its values do not fit together");
  }
}

}  // namespace

std::string to_metadata(const SavedJob& job) {
  SavedJob copy = job;
  Json json = write(copy);
  json["program"] = program;
  json["version"] = version;
  return json.dump();
}

SavedJob from_metadata(const std::string& text, const std::string& folder) {
  Json json = Json::parse(text, nullptr, false);
  if (!json.is_object() || json.value("program", Json()) != program) {
    throw Error(fmt::format("the checkpoint in {} was not made by gradsum-train", folder));
  }
  const Json found = json.value("version", Json());
  if (!found.is_number_integer() || found < 1 || found > version) {
    throw Error(fmt::format(
        "the checkpoint in {} has version {} of gradsum-train's state, and this program reads 1 "
        "to {}",
        folder, found.dump(), version));
  }
  SavedJob job;
  try {
    upgrade_metadata(json, found.get<int>());
    read(json, job);
    check(job);
  } catch (const std::exception& error) {
    throw Error(fmt::format("gradsum-train's state in {} is damaged: {}", folder, error.what()));
  }
  job.settings.make_optimizers();
  return job;
}

}  // namespace gradsum::train
