#include <fmt/ranges.h>
#include <gradsum/worker/reader.h>

#include <utility>

#include <array>
#include <mutex>
#include "core/src/fail.h"
#include "core/src/ids.h"
#include "core/src/layout.h"
#include "worker/src/reader/source.h"
#include "worker/src/scan.h"
#include "worker/src/variable.h"

namespace gradsum {
namespace {

using detail::ReaderSource;

template <class Handles>
auto named_in(ReaderSource& source, Handles ReaderSource::Contents::*handles, const char* kind,
              const std::string& name) {
  std::shared_ptr<const ReaderSource::Contents> contents = source.seen().contents;
  if (!((*contents).*handles).contains(name)) contents = source.refresh().contents;
  const Handles& all = (*contents).*handles;
  if (const auto found = all.find(name); found != all.end()) return found->second;
  std::vector<std::string> names;
  names.reserve(all.size());
  for (const auto& [known, handle] : all) names.push_back(known);
  fail("the {} has no {} {:?}; its {}s are {:.2000}",
       contents->checkpoint.path.empty() ? "job" : "checkpoint", kind, name, kind,
       fmt::format("{}", names));
}

}  // namespace

TableReader::TableReader(std::shared_ptr<ReaderSource> source,
                         std::shared_ptr<const TableOptions> options)
    : source_(std::move(source)), options_(std::move(options)) {}

std::int64_t TableReader::step() const { return source_->seen().step; }

std::int64_t TableReader::stored_rows() const {
  const ReaderSource::Seen seen = source_->refresh();
  const auto found = seen.contents->stored_rows.find(options_->name);
  if (found == seen.contents->stored_rows.end()) fail("there is no table {:?} now", options_->name);
  return found->second;
}

Tensor TableReader::pull(const IdView& ids) const {
  return Reader::read(*source_, std::array{TableReaderIds{*this, ids}}, false).front();
}
Tensor TableReader::pull_stored(const IdView& ids) const {
  return Reader::read(*source_, std::array{TableReaderIds{*this, ids}}, true).front();
}

Scan TableReader::scan(const ScanOptions& options) const {
  return Scan(
      [table = *this, next = source_->scan(*options_, detail::batch_rows_of(options, *options_))]()
          -> std::optional<Scan::Batch> {
        const ReaderSource::Batch batch = next();
        if (!batch.ids.defined()) return std::nullopt;
        return Scan::Batch{batch.ids, detail::as_on_wire(batch.rows, table.options().wire)};
      });
}

ParameterReader::ParameterReader(std::shared_ptr<ReaderSource> source,
                                 std::shared_ptr<const ParameterOptions> options)
    : source_(std::move(source)), options_(std::move(options)) {}

Tensor ParameterReader::pull() const {
  const Tensor values = Tensor::empty(options_->shape);
  source_->read(*options_, {values.data<float>(), static_cast<std::size_t>(values.size())});
  return detail::as_on_wire(values, options_->wire);
}

/// Every list that has been handed out, by what a handle depends on.
struct Reader::Listings {
  std::mutex mutex;
  std::map<std::string, std::map<std::string, TableReader>> tables;
  std::map<std::string, std::map<std::string, ParameterReader>> parameters;
};

Reader::Reader(std::shared_ptr<ReaderSource> source)
    : source_(std::move(source)), listings_(std::make_shared<Listings>()) {}

std::int64_t Reader::step() const { return source_->seen().step; }
std::int64_t Reader::refresh() const { return source_->refresh().step; }

Checkpoint Reader::checkpoint() const {
  const ReaderSource::Seen seen = source_->seen();
  Checkpoint checkpoint = seen.contents->checkpoint;
  checkpoint.step = seen.step;
  return checkpoint;
}

const std::map<std::string, TableReader>& Reader::tables() const {
  const ReaderSource::Seen seen = source_->seen();
  std::map<std::string, TableReader> all;
  std::string key;
  for (const auto& [name, options] : seen.contents->tables) {
    all.emplace(name, TableReader(source_, options));
    key += fmt::format("{:?} {} {} {}", name, options->dim, options->rows.value_or(0),
                       to_string(options->wire));
  }
  const std::lock_guard lock(listings_->mutex);
  return listings_->tables.try_emplace(key, std::move(all)).first->second;
}

const std::map<std::string, ParameterReader>& Reader::parameters() const {
  const ReaderSource::Seen seen = source_->seen();
  std::map<std::string, ParameterReader> all;
  std::string key;
  for (const auto& [name, options] : seen.contents->parameters) {
    all.emplace(name, ParameterReader(source_, options));
    key += fmt::format("{:?} {} {}", name, to_string(options->shape), to_string(options->wire));
  }
  const std::lock_guard lock(listings_->mutex);
  return listings_->parameters.try_emplace(key, std::move(all)).first->second;
}

TableReader Reader::table(const std::string& name) const {
  return {source_, named_in(*source_, &ReaderSource::Contents::tables, "table", name)};
}
ParameterReader Reader::parameter(const std::string& name) const {
  return {source_, named_in(*source_, &ReaderSource::Contents::parameters, "parameter", name)};
}

std::vector<Tensor> Reader::pull(const std::vector<TableReaderIds>& pulls) const {
  return read(*source_, pulls, false);
}

std::vector<Tensor> Reader::read(ReaderSource& source, std::span<const TableReaderIds> pulls,
                                 bool stored_only) {
  std::vector<Tensor> results;
  std::vector<ReaderSource::Rows> reads;
  for (const auto& [table, ids] : pulls) {
    const TableOptions& options = table.options();
    const std::string title = fmt::format("pull from table {:?}", options.name);
    if (table.source_.get() != &source) fail("{}: it is of another reader", title);
    if (ids.lookup_ != nullptr) fail("{}: expected ids, got a worker's lookup", title);
    const auto packed =
        std::make_shared<Tensor>(widen_ids(ids.tensor_, title).to(Device()).contiguous());
    if (options.rows) require_ids_below(id_span(*packed), *options.rows, title);
    results.push_back(Tensor::empty(join(packed->shape(), {options.dim})));
    reads.push_back({&options, {packed, id_span(*packed)}, results.back().data<float>()});
  }
  source.read(reads, stored_only);
  for (std::size_t i = 0; i < pulls.size(); ++i)
    results[i] =
        detail::as_on_wire(results[i], reads[i].table->wire).to(pulls[i].ids.tensor_.device());
  return results;
}

}  // namespace gradsum
