#include "ps/src/checkpoint/manifest.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "kernels/src/update_rule.h"
#include "ps/src/checkpoint/checksum.h"
#include "ps/src/checkpoint/json.h"

namespace gradsum::ps {
namespace {

constexpr const char* format_name = "gradsum-checkpoint";
constexpr std::array optimizer_names = {"Sgd", "Adagrad", "RowwiseAdagrad", "Adam", "Ftrl"};
constexpr std::array init_names = {"Zeros", "Constant", "Uniform", "Normal"};

/// Calls `visit(name, member)` for each setting of an optimizer or initializer.
template <class T, class Visit>
void for_each_setting(T& of, const Visit& visit) {
#define GRADSUM_SETTING(name) \
  if constexpr (requires { of.name; }) visit(#name, of.name)
  GRADSUM_SETTING(lr);
  GRADSUM_SETTING(lr_decay);
  GRADSUM_SETTING(momentum);
  GRADSUM_SETTING(nesterov);
  GRADSUM_SETTING(weight_decay);
  GRADSUM_SETTING(initial_accumulator_value);
  GRADSUM_SETTING(eps);
  GRADSUM_SETTING(betas);
  GRADSUM_SETTING(beta);
  GRADSUM_SETTING(l1);
  GRADSUM_SETTING(l2);
  GRADSUM_SETTING(value);
  GRADSUM_SETTING(low);
  GRADSUM_SETTING(high);
  GRADSUM_SETTING(mean);
  GRADSUM_SETTING(std);
#undef GRADSUM_SETTING
}

template <class... T>
Json write_choice(const std::variant<T...>& choice, std::span<const char* const> names) {
  Json json = {{"type", names[choice.index()]}};
  const auto write = [&](const char* name, const auto& value) { json[name] = value; };
  std::visit([&](const auto& chosen) { for_each_setting(chosen, write); }, choice);
  return json;
}

template <class... T>
void read_choice(const Json& json, std::span<const char* const> names, std::variant<T...>& choice) {
  const auto type = json.at("type").get<std::string>();
  const auto found = std::find(names.begin(), names.end(), type);
  if (found == names.end()) fail("the type {:?} is unknown", type);
  choice = std::array{std::variant<T...>(T{})...}[found - names.begin()];
  const auto read = [&](const char* name, auto& value) { json.at(name).get_to(value); };
  std::visit([&](auto& chosen) { for_each_setting(chosen, read); }, choice);
}

// These options are written only where they are not the default.
constexpr const char* decoupled_key = "decoupled_weight_decay";

void write_dtype(const char* key, DType dtype, Json& json) {
  if (dtype != DType::float32) json[key] = to_string(dtype);
}

DType read_dtype(const char* key, const Json& json) {
  const auto name = json.value(key, std::string("float32"));
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    if (name == to_string(dtype)) return dtype;
  }
  fail("the {} {:?} is unknown", key, name);
}

Json write_variable(const SavedVariable& variable) {
  Json json = {{"optimizer_steps", variable.optimizer_steps}};
  if (const auto* parameter = std::get_if<ParameterOptions>(&variable.declaration)) {
    json["kind"] = "parameter";
    json["shape"] = std::vector(parameter->shape.begin(), parameter->shape.end());
    json["replicated"] = parameter->replicated;
  } else {
    const auto& table = std::get<TableOptions>(variable.declaration);
    json["kind"] = "table";
    json["dim"] = table.dim;
    json["rows"] = table.rows ? Json(*table.rows) : Json();
    json["stored_rows"] = variable.stored_rows;
    if (table.min_count != 1) {
      json["min_count"] = table.min_count;
      json["waiting_ids"] = variable.waiting_ids;
    }
    if (table.evict_after_steps) json["evict_after_steps"] = *table.evict_after_steps;
    if (table.cache_rows != 0) json["cache_rows"] = table.cache_rows;
    write_dtype("storage", table.storage, json);
  }
  std::visit(
      [&](const auto& options) {
        json["name"] = options.name;
        json["optimizer"] = write_choice(options.optimizer, optimizer_names);
        const auto* adam = std::get_if<Adam>(&options.optimizer);
        if (adam != nullptr && adam->decoupled_weight_decay)
          json["optimizer"][decoupled_key] = true;
        json["init"] = write_choice(options.init, init_names);
        json["reduce"] = to_string(options.reduce);
        json["seed"] = options.seed;
        write_dtype("wire", options.wire, json);
      },
      variable.declaration);
  return json;
}

std::int64_t count_in(const Json& json) { return static_cast<std::int64_t>(whole_number(json)); }

SavedVariable read_variable(const Json& json) {
  SavedVariable variable = {.optimizer_steps = static_cast<std::int64_t>(
                                whole_number(json.at("optimizer_steps"), INT64_MAX / 2))};
  if (json.at("kind").get<std::string>() == "parameter") {
    ParameterOptions parameter = {.replicated = json.at("replicated").get<bool>()};
    for (const Json& size : json.at("shape")) parameter.shape.push_back(count_in(size));
    variable.declaration = parameter;
  } else {
    TableOptions table = {.dim = count_in(json.at("dim"))};
    if (!json.at("rows").is_null()) table.rows = count_in(json.at("rows"));
    variable.stored_rows = whole_number(json.at("stored_rows"));
    if (json.contains("min_count")) {
      table.min_count = count_in(json.at("min_count"));
      variable.waiting_ids = whole_number(json.at("waiting_ids"));
    }
    if (json.contains("evict_after_steps")) {
      table.evict_after_steps = count_in(json.at("evict_after_steps"));
    }
    if (json.contains("cache_rows")) table.cache_rows = count_in(json.at("cache_rows"));
    table.storage = read_dtype("storage", json);
    variable.declaration = table;
  }
  std::visit(
      [&](auto& options) {
        json.at("name").get_to(options.name);
        read_choice(json.at("optimizer"), optimizer_names, options.optimizer);
        if (auto* adam = std::get_if<Adam>(&options.optimizer))
          adam->decoupled_weight_decay = json.at("optimizer").value(decoupled_key, false);
        read_choice(json.at("init"), init_names, options.init);
        options.reduce =
            json.at("reduce").get<std::string>() == "mean" ? Reduce::mean : Reduce::sum;
        options.seed = whole_number(json.at("seed"), UINT64_MAX);
        options.wire = read_dtype("wire", json);
      },
      variable.declaration);
  validate(variable.declaration);
  return variable;
}

std::string hexadecimal(std::uint64_t value) { return fmt::format("{:016x}", value); }

std::uint64_t from_hexadecimal(const Json& json) {
  return std::stoull(json.get<std::string>(), nullptr, 16);
}

void read_origin(const Json& json, Manifest& manifest) {
  manifest.lineage.run = from_hexadecimal(json.at("run"));
  for (const Json& each : json.at("resumed")) {
    manifest.lineage.resumed.push_back(
        {from_hexadecimal(each.at("run")), whole_number(each.at("step"))});
  }
  manifest.revision = whole_number(json.at("revision"));
  if (json.contains("loads")) manifest.loads = whole_number(json.at("loads"));
  manifest.periodic = json.value("periodic", false);
  json.at("final").get_to(manifest.final);
  json.at("lacks").get_to(manifest.lacks);
}

SavedFile read_file(const Json& json, const Manifest& manifest) {
  SavedFile file = {.checkpoint = whole_number(json.at("checkpoint"), manifest.number),
                    .shard = static_cast<int>(whole_number(json.at("shard"), INT32_MAX)),
                    .shards = static_cast<int>(whole_number(json.at("shards"), INT32_MAX)),
                    .bytes = whole_number(json.at("bytes")),
                    .checksum = from_hexadecimal(json.at("xxh3"))};
  const auto path = json.at("path").get<std::string>();
  file.rewritten = path != manifest.path_of(file);
  if (file.shard >= file.shards || path != manifest.path_of(file)) {
    fail("it lists a file that is not a shard's");
  }
  return file;
}

/// The first line of a manifest holds the checksum of all the others.
std::string first_line(std::uint64_t checksum) {
  return fmt::format("{{\"xxh3\": \"{}\",", hexadecimal(checksum));
}

std::uint64_t checksum_of(std::string_view text) {
  Checksum checksum;
  checksum.add(std::as_bytes(std::span(text)));
  return checksum.value();
}

Manifest read_manifest(std::string_view text) {
  const Json json = Json::parse(text);
  if (json.at("format").get<std::string>() != format_name) fail("it is not from gradsum");
  const std::uint64_t version = whole_number(json.at("version"));
  if (version < 1 || version > checkpoint_version) {
    fail("it has format version {}, and this gradsum reads versions 1 to {}", version,
         checkpoint_version);
  }
  const std::size_t line_end = std::min(text.find('\n'), text.size());
  Manifest manifest = {.version = static_cast<int>(version),
                       .checksum = checksum_of(text.substr(line_end))};
  if (text.substr(0, line_end) != first_line(manifest.checksum)) {
    fail("it does not match its checksum, so it has been altered, if only in its line ends");
  }
  manifest.lineage.run = manifest.checksum;
  if (version > 1) read_origin(json, manifest);
  manifest.number = whole_number(json.at("checkpoint"));
  manifest.step = whole_number(json.at("step"));
  if (json.contains("clock")) manifest.clock = whole_number(json.at("clock"));
  json.at("metadata").get_to(manifest.metadata);
  std::set<std::string> names;
  for (const Json& variable : json.at("variables")) {
    const Declaration& read = manifest.variables.emplace_back(read_variable(variable)).declaration;
    if (!names.insert(name_of(read)).second) fail("it lists {} twice", title_of(read));
    if (names.size() > tables_max) fail("it lists more than {} tables", tables_max);
  }
  for (const Json& file : json.at("files")) manifest.files.push_back(read_file(file, manifest));
  return manifest;
}

bool same_geometry(const TableOptions& a, const TableOptions& b) {
  return a.dim == b.dim && a.rows == b.rows;
}
bool same_geometry(const ParameterOptions& a, const ParameterOptions& b) {
  return a.shape == b.shape;
}

}  // namespace

SavedVariable SavedVariable::afresh(const Optimizer& optimizer) const {
  SavedVariable changed = *this;
  optimizer_of(changed.declaration) = optimizer;
  changed.optimizer_steps = 0;
  return changed;
}

const SavedVariable* Manifest::find(const std::string& name) const {
  const auto found = std::ranges::find_if(
      variables, [&](const SavedVariable& each) { return name_of(each.declaration) == name; });
  return found == variables.end() ? nullptr : &*found;
}

std::string SavedFile::name() const {
  return rewritten ? fmt::format("{}-{}.safetensors", shard_name(shard), hexadecimal(checksum))
                   : shard_name(shard) + ".safetensors";
}

std::vector<std::uint64_t> Manifest::runs() const {
  std::vector<std::uint64_t> runs = {lineage.run};
  for (const Ancestor& ancestor : lineage.resumed) {
    if (ancestor.step != step) break;
    runs.push_back(ancestor.run);
  }
  return runs;
}

std::vector<std::span<const SavedFile>> Manifest::links() const {
  std::vector<std::span<const SavedFile>> links;
  for (auto first = files.begin(); first != files.end();) {
    const auto end = std::find_if(first, files.end(), [&](const SavedFile& file) {
      return file.checkpoint != first->checkpoint;
    });
    links.emplace_back(first, end);
    first = end;
  }
  return links;
}

std::string Manifest::path_of(const SavedFile& file) const {
  if (file.checkpoint == number) return file.name();
  return fmt::format("../{}/{}", checkpoint_name(file.checkpoint), file.name());
}

std::string Manifest::describe_lacks() const {
  return fmt::format("{:.2000}", fmt::format("{}", fmt::join(lacks, " and ")));
}

std::string to_json(const Manifest& manifest) {
  Json json = {{"format", format_name},         {"version", checkpoint_version},
               {"checkpoint", manifest.number}, {"step", manifest.step},
               {"metadata", manifest.metadata}, {"variables", Json::array()},
               {"files", Json::array()}};
  json["run"] = hexadecimal(manifest.lineage.run);
  json["resumed"] = Json::array();
  for (const auto& [run, step] : manifest.lineage.resumed) {
    json["resumed"].push_back({{"run", hexadecimal(run)}, {"step", step}});
  }
  json["revision"] = manifest.revision;
  if (manifest.loads > 0) json["loads"] = manifest.loads;
  if (manifest.periodic) json["periodic"] = true;
  json["final"] = manifest.final;
  json["lacks"] = manifest.lacks;
  if (manifest.clock > manifest.step) json["clock"] = manifest.clock;
  for (const SavedVariable& variable : manifest.variables) {
    json["variables"].push_back(write_variable(variable));
  }
  for (const SavedFile& file : manifest.files) {
    json["files"].push_back({{"path", manifest.path_of(file)},
                             {"checkpoint", file.checkpoint},
                             {"shard", file.shard},
                             {"shards", file.shards},
                             {"bytes", file.bytes},
                             {"xxh3", hexadecimal(file.checksum)}});
  }
  const std::string rest = json.dump(1).substr(1) + "\n";
  return first_line(checksum_of(rest)) + rest;
}

Manifest parse_manifest(std::string_view text, const std::string& path) {
  try {
    return read_manifest(text);
  } catch (const std::exception& error) {
    fail("{:?} cannot be used: {:.1000}", path, error.what());
  }
}

std::string checkpoint_name(std::uint64_t number) {
  return fmt::format("checkpoint-{:06}", number);
}
std::string shard_name(int shard) { return fmt::format("shard-{}", shard); }

Declaration restored(const Declaration& declared, const Declaration& saved) {
  return std::visit(
      [&]<class Options>(Options options) -> Declaration {
        const auto* old = std::get_if<Options>(&saved);
        if (old == nullptr || !same_geometry(options, *old)) {
          fail("the checkpoint has {}, which differs in size from {}", describe(saved),
               describe(declared));
        }
        options.optimizer = old->optimizer;
        options.init = old->init;
        options.seed = old->seed;
        return options;
      },
      declared);
}

}  // namespace gradsum::ps
