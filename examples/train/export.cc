#include "examples/train/export.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "examples/train/names.h"

namespace gradsum::train {
namespace {

namespace fs = std::filesystem;
using Description = nlohmann::ordered_json;
using NameRange = std::span<const StoredName>;

/// A new file, which is on the disk when close() returns.
class Output {
 public:
  explicit Output(const fs::path& path) : path_(path), file_(std::fopen(path_.c_str(), "we")) {
    if (!file_) fail_to_write(path_);
  }

  void write(std::string_view bytes) {
    if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size())
      fail_to_write(path_);
  }

  /// Starts a NumPy file of float32 values, in version 1 of its format.
  void begin_array(const Shape& shape) {
    std::string sizes;
    for (int axis = 0; axis < shape.rank(); ++axis) sizes += fmt::format("{},", shape[axis]);
    write({"\x93NUMPY\1\0\x76\0", 10});
    write(fmt::format(
        "{:117}\n",
        fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}), }}", sizes)));
  }

  void write_values(const Tensor& values) {
    const Tensor packed = values.to(Device()).contiguous();
    if (packed.size() == 0) return;
    write({reinterpret_cast<const char*>(packed.address()),
           static_cast<std::size_t>(packed.size()) * sizeof(float)});
  }

  void close() {
    if (std::fflush(file_.get()) != 0 || fsync(fileno(file_.get())) != 0) fail_to_write(path_);
  }

 private:
  std::string path_;
  File file_;
};

/// A start for a column's file names that is safe on any system, and not among `taken`.
std::string stem_for(const std::string& column, std::set<std::string>& taken) {
  std::string stem = column.empty() ? "_" : column.substr(0, 100);
  std::ranges::replace_if(
      stem, [](char c) { return !is_digit(c) && (c < 'a' || c > 'z'); }, '_');
  std::string free = stem;
  for (int i = 2; !taken.insert(free).second; ++i) free = fmt::format("{}-{}", stem, i);
  return free;
}

std::string csv_row(const StoredName& name) {
  constexpr std::array<std::string_view, 6> kinds = {"category", "number", "missing",
                                                     "bucket",   "score",  "value"};
  std::string row = "\"";
  for (const char c : name.text) row.append(c == '"' ? 2 : 1, c);
  return fmt::format("{}\",{}{},{}\n", row, kinds.at(static_cast<std::size_t>(name.kind)),
                     name.kind == FeatureName::Kind::bucket ? fmt::format(" {}", name.bucket) : "",
                     name.field);
}

void write_column(const Model& model, std::int64_t dim, NameRange names,
                  const std::function<Output(const char*)>& create) {
  Output ids = create(".ids.csv");
  Output vectors = create(".vectors.npy");
  Output weights = create(".weights.npy");
  ids.write("id,kind,field\n");
  vectors.begin_array({std::ssize(names), dim});
  weights.begin_array({std::ssize(names)});
  while (!names.empty()) {
    std::vector<std::int64_t> features;
    for (const StoredName& name : names.first(std::min<std::size_t>(names.size(), 4096))) {
      ids.write(csv_row(name));
      features.push_back(name.id);
    }
    const Tensor rows = model.stored_rows(features);
    vectors.write_values(rows.slice(1, 0, dim));
    weights.write_values(rows.slice(1, dim, dim + 1));
    names = names.subspan(features.size());
  }
  for (Output* output : {&ids, &vectors, &weights}) output->close();
}

Description describe_numbers(const NumericFeature& numeric) {
  const NumericFeature::State& state = numeric.state();
  return {{"edges", state.edges}, {"centre", state.centre}, {"spread", state.spread}};
}

Description describe_libsvm(const Encoding& encoding, NameRange names) {
  // Sorted, and quick to add to.
  nlohmann::json special = nlohmann::json::object();
  for (const StoredName& name : names) {
    const std::uint64_t before = name.kind == FeatureName::Kind::bucket ? 1 + name.bucket : 0;
    const auto found = encoding.special.find(static_cast<std::uint64_t>(name.id) - before);
    if (found == encoding.special.end()) continue;
    const SpecialFeature& feature = found->second;
    special[name.text] = feature.numeric.distinct() > 1 ? describe_numbers(feature.numeric)
                                                        : Description{{"size", feature.size}};
  }
  return {{"name", "features"}, {"size", encoding.usual_size}, {"special", special}};
}

Description describe_column(const Schema& schema, const Column& column) {
  std::string name = schema.features[column.feature];
  if (name.empty() && schema.format == Format::ratings)
    name = column.feature == 0 ? "user" : "item";
  Description description = {{"name", name}};
  if (column.numeric) description.update(describe_numbers(*column.numeric));
  if (!column.list_separators.empty()) description["list_separators"] = column.list_separators;
  return description;
}

Description describe_model(const SavedJob& job) {
  const Labels::State& labels = job.learnt.labels;
  Description description = {{"program", "gradsum-train"},
                             {"version", 1},
                             {"model", to_string(job.settings.model)},
                             {"task", to_string(labels.task)},
                             {"dim", job.settings.dim},
                             {"bias", labels.base_score}};
  if (labels.task == Task::classification) description["positive"] = labels.positive.text;
  if (labels.task == Task::regression) {
    description.update({{"mean", labels.mean},
                        {"scale", labels.scale},
                        {"low", labels.low},
                        {"high", labels.high}});
  }
  return description;
}

}  // namespace

void Export::draft(const Model& model, const Table& names, const SavedJob& job) {
  std::vector<StoredName> all = read_names(names);
  std::vector<std::int64_t> stored;
  for (const Table& table : model.tables()) {
    std::vector<std::int64_t> more;
    std::ranges::set_union(stored, table.stored_ids(), std::back_inserter(more));
    stored = std::move(more);
  }
  std::vector<bool> named(stored.size());
  std::erase_if(all, [&](const StoredName& name) {
    const auto found = std::ranges::lower_bound(stored, name.id);
    if (found == stored.end() || *found != name.id) return true;
    named[static_cast<std::size_t>(found - stored.begin())] = true;
    return false;
  });
  if (all.empty() && !stored.empty()) {
    throw Error(
        "this model was saved without the text of its ids, so --export needs its --train files");
  }
  unnamed_rows_ = static_cast<std::size_t>(std::ranges::count(named, false));

  const fs::path& draft = folder_.make_draft();
  files_.clear();
  const auto create = [&](const std::string& name) {
    return Output(draft / files_.emplace_back(name));
  };
  Description description = describe_model(job);
  std::set<std::string> stems;
  const auto add_column = [&](Description column, NameRange own) {
    const std::string stem = stem_for(column["name"], stems);
    write_column(model, job.settings.dim, own, [&](const char* end) { return create(stem + end); });
    column["stem"] = stem;
    description["columns"].push_back(std::move(column));
  };
  const Encoding& encoding = job.learnt.encoding;
  if (encoding.columns.empty()) add_column(describe_libsvm(encoding, all), all);
  for (const Column& column : encoding.columns) {
    add_column(describe_column(job.learnt.schema, column),
               std::ranges::equal_range(all, column.field, {}, &StoredName::field));
  }
  for (const Parameter& parameter : model.parameters()) {
    const Tensor values = parameter.pull();
    if (parameter.options().name == "bias") {
      description["bias"] = job.learnt.labels.base_score + values.to_vector<float>().front();
      continue;
    }
    Output output = create(fmt::format("network.{}.npy", parameter.options().name));
    output.begin_array(values.shape());
    output.write_values(values);
    output.close();
  }
  description["unnamed_rows"] = unnamed_rows_;
  description["files"] = files_;
  Output output = create(ExportFolder::description_name);
  // Labels and column names come from the user's files, which need not be UTF-8.
  output.write(description.dump(1, ' ', false, Description::error_handler_t::replace) + '\n');
  output.close();
}

void Export::publish() const {
  folder_.publish(files_);
  if (unnamed_rows_ == 0) return;
  fmt::print(stderr,
             "the export lacks {} features that only an earlier release trained on, as it kept no "
             "text of ids\n",
             unnamed_rows_);
}

}  // namespace gradsum::train
