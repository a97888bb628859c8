#include "examples/train/names.h"

#include <algorithm>
#include <cstring>

#include "examples/train/data/gather.h"
#include "examples/train/data/random.h"

// This is a stored format. A name is a record of bytes: the id (8), the field (4), the kind, the
// bucket and the text. It lies in rows with consecutive ids, from a hash of the name on. A row's
// first value is the length of the record, or 0 in all rows but the first, and each of the others
// holds three bytes as an integer, which a float32 keeps exactly.

namespace gradsum::train {
namespace {

constexpr std::size_t name_row_floats = 10;
constexpr std::size_t name_row_bytes = 3 * (name_row_floats - 1);
constexpr std::size_t name_head_bytes = 14;
constexpr std::size_t names_at_once = 1 << 16;

std::string record_of(const FeatureName& name) {
  std::string record(name_head_bytes, '\0');
  std::memcpy(record.data(), &name.id, 8);
  std::memcpy(&record[8], &name.field, 4);
  record[12] = static_cast<char>(name.kind);
  record[13] = static_cast<char>(name.bucket);
  // A float32 holds the length too. A line has no more than this.
  return record.append(name.text.substr(0, (1 << 24) - name_head_bytes));
}

StoredName name_of(std::string_view record) {
  StoredName name{.kind = static_cast<FeatureName::Kind>(record.at(12)),
                  .text = std::string(record.substr(name_head_bytes)),
                  .bucket = static_cast<std::uint8_t>(record[13])};
  std::memcpy(&name.id, record.data(), 8);
  std::memcpy(&name.field, &record[8], 4);
  return name;
}

/// Collects names, and assigns them in bulk.
class NameWriter {
 public:
  NameWriter(Table names, const Model* model) : names_(std::move(names)), model_(model) {}

  void add(const FeatureName& name) {
    const std::uint64_t key = hash_text(name.id, name.text);
    if (std::exchange(recent_[key % recent_.size()], key) == key) return;
    features_.push_back(static_cast<std::int64_t>(name.id));
    pending_.emplace_back(key, record_of(name));
    if (pending_.size() == names_at_once) flush();
  }

  void flush() {
    const Tensor learnt = model_ != nullptr ? model_->stored_rows(features_) : Tensor();
    std::vector<std::int64_t> ids;
    std::vector<float> rows;
    for (std::size_t i = 0; i < pending_.size(); ++i) {
      if (learnt.defined()) {
        const auto width = static_cast<std::size_t>(learnt.shape()[1]);
        const std::span row(learnt.data<const float>() + i * width, width);
        if (std::ranges::all_of(row, [](float value) { return value == 0; })) continue;
      }
      auto& [key, record] = pending_[i];
      const std::size_t length = record.size();
      record.resize(length + name_row_bytes);
      for (std::size_t first = 0; first < length; first += name_row_bytes) {
        ids.push_back(static_cast<std::int64_t>(key + first / name_row_bytes));
        rows.push_back(first == 0 ? static_cast<float>(length) : 0);
        for (std::size_t at = first; at < first + name_row_bytes; at += 3) {
          std::uint32_t bytes = 0;
          std::memcpy(&bytes, &record[at], 3);
          rows.push_back(static_cast<float>(bytes));
        }
      }
    }
    names_.assign(ids, rows);
    features_.clear();
    pending_.clear();
  }

 private:
  Table names_;
  const Model* model_;
  /// Keys by their low bits. A name that has dropped out is only assigned once more.
  std::vector<std::uint64_t> recent_ = std::vector<std::uint64_t>(1 << 20);
  std::vector<std::int64_t> features_;
  std::vector<std::pair<std::uint64_t, std::string>> pending_;
};

}  // namespace

Table names_table(Worker& worker, const Settings& settings) {
  // A name is assigned after its feature's last push, so it is evicted no sooner.
  return worker.table(
      {.name = "names", .dim = name_row_floats, .evict_after_steps = settings.evict_after_steps});
}

void store_names(Worker& worker, const Problem& problem, const Settings& settings,
                 const Model* model) {
  NameWriter writer(names_table(worker, settings), model);
  const Parser::NameVisitor add = [&](const FeatureName& name) { writer.add(name); };
  const std::size_t chunks = problem.train->chunks().size();
  Splitter splitter;
  for (std::size_t i = share_begin(chunks, worker.rank(), worker.size());
       i < share_begin(chunks, worker.rank() + 1, worker.size()); ++i) {
    problem.train->read_chunk(i, [&](const Row& row, std::int64_t /*number*/) {
      problem.parser->name(row, splitter, add);
    });
  }
  writer.flush();
  // Whoever goes on from here finds every worker's names.
  static_cast<void>(worker.allreduce(Tensor::zeros({1})));
}

std::vector<StoredName> read_names(const Table& names) {
  // In the order of their ids, the rows of a name follow each other.
  const std::vector<std::int64_t> ids = names.stored_ids();
  std::vector<StoredName> found;
  std::string record;
  std::size_t length = 0;
  for (std::size_t first = 0; first < ids.size(); first += names_at_once) {
    const std::vector<float> rows =
        names
            .pull_stored(std::span(ids).subspan(first, std::min(names_at_once, ids.size() - first)))
            .to_vector<float>();
    for (std::size_t at = 0; at < rows.size(); at += name_row_floats) {
      if (rows[at] > 0) {
        length = static_cast<std::size_t>(rows[at]);
        record.clear();
      }
      for (const float value : std::span(rows).subspan(at + 1, name_row_floats - 1)) {
        const auto bytes = static_cast<std::uint32_t>(value);
        record.append(reinterpret_cast<const char*>(&bytes), 3);
      }
      if (length == 0 || record.size() < length) continue;
      found.push_back(name_of(std::string_view(record).substr(0, std::exchange(length, 0))));
    }
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace gradsum::train
