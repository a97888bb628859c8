#include <fmt/ranges.h>
#include <gradsum/worker/reader.h>

#include <cstdio>
#include <utility>

#include "core/src/fail.h"
#include "core/src/ids.h"
#include "core/src/layout.h"
#include "ps/src/checkpoint/mapped_checkpoint.h"
#include "worker/src/checkpoint.h"
#include "worker/src/scan.h"
#include "worker/src/variable.h"

namespace gradsum {
namespace detail {

struct ReaderState {
  explicit ReaderState(const ps::MappedCheckpoint& mapped)
      : checkpoint(summary_of(mapped.path, mapped.manifest)) {
    for (const auto& table : mapped.tables)
      tables.emplace(table->options().name, TableReader(table));
    for (const auto& parameter : mapped.parameters)
      parameters.emplace(parameter->options.name, ParameterReader(parameter));
  }

  Checkpoint checkpoint;
  std::map<std::string, TableReader> tables;
  std::map<std::string, ParameterReader> parameters;
};

}  // namespace detail

namespace {

template <class Handle>
const Handle& named_in(const std::map<std::string, Handle>& handles, const char* kind,
                       const std::string& name) {
  if (const auto found = handles.find(name); found != handles.end()) return found->second;
  std::vector<std::string> names;
  names.reserve(handles.size());
  for (const auto& [known, handle] : handles) names.push_back(known);
  fail("the checkpoint has no {} {:?}; its {}s are {:.2000}", kind, name, kind,
       fmt::format("{}", names));
}

}  // namespace

TableReader::TableReader(std::shared_ptr<const ps::MappedTable> table) : table_(std::move(table)) {}

const TableOptions& TableReader::options() const { return table_->options(); }
std::int64_t TableReader::stored_rows() const { return static_cast<std::int64_t>(table_->size()); }

Tensor TableReader::pull(const IdView& ids) const { return read(ids, false); }
Tensor TableReader::pull_stored(const IdView& ids) const { return read(ids, true); }

Tensor TableReader::read(const IdView& ids, bool stored_only) const {
  const std::string title = fmt::format("pull from table {:?}", options().name);
  if (ids.lookup_ != nullptr) fail("{}: expected ids, got a worker's lookup", title);
  const Tensor packed = widen_ids(ids.tensor_, title).to(Device()).contiguous();
  if (options().rows) require_ids_below(id_span(packed), *options().rows, title);
  const Tensor rows = Tensor::empty(join(packed.shape(), {options().dim}));
  using Absent = ps::RowStorage::Absent;
  table_->read(id_span(packed), stored_only ? Absent::zeros : Absent::first_values,
               rows.data<float>());
  return detail::as_on_wire(rows, options().wire).to(ids.tensor_.device());
}

Scan TableReader::scan(const ScanOptions& options) const {
  return Scan([table = *this, count = detail::batch_rows_of(options, table_->options()),
               place = std::uint64_t{0}]() mutable -> std::optional<Scan::Batch> {
    const std::vector<std::int64_t> ids = table.table_->next_ids(place, count);
    if (ids.empty()) return std::nullopt;
    return Scan::Batch{Tensor::from(ids), table.pull(ids)};
  });
}

ParameterReader::ParameterReader(std::shared_ptr<const ps::MappedParameter> parameter)
    : parameter_(std::move(parameter)) {}

const ParameterOptions& ParameterReader::options() const { return parameter_->options; }

Tensor ParameterReader::pull() const {
  const Tensor values = Tensor::empty(options().shape);
  parameter_->read({values.data<float>(), static_cast<std::size_t>(values.size())});
  return detail::as_on_wire(values, options().wire);
}

Reader::Reader(std::shared_ptr<const detail::ReaderState> state) : state_(std::move(state)) {}

const Checkpoint& Reader::checkpoint() const { return state_->checkpoint; }
const std::map<std::string, TableReader>& Reader::tables() const { return state_->tables; }
const std::map<std::string, ParameterReader>& Reader::parameters() const {
  return state_->parameters;
}

const TableReader& Reader::table(const std::string& name) const {
  return named_in(tables(), "table", name);
}
const ParameterReader& Reader::parameter(const std::string& name) const {
  return named_in(parameters(), "parameter", name);
}

Reader open(const std::string& folder) {
  try {
    const ps::MappedCheckpoint mapped = ps::map_latest(folder);
    if (!mapped.passed_over.empty()) fmt::print(stderr, "gradsum: open: {}\n", mapped.passed_over);
    return Reader(std::make_shared<detail::ReaderState>(mapped));
  } catch (const Error& error) {
    fail("open: {}", error.what());
  }
}

}  // namespace gradsum
