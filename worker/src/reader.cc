#include <fmt/ranges.h>
#include <gradsum/worker/reader.h>

#include <cstdio>
#include <filesystem>
#include <utility>

#include "core/src/fail.h"
#include "core/src/ids.h"
#include "ps/src/checkpoint/folder.h"
#include "ps/src/checkpoint/mapped_table.h"
#include "ps/src/checkpoint/part.h"
#include "ps/src/checkpoint/verification.h"
#include "worker/src/scan.h"
#include "worker/src/variable.h"

namespace gradsum {
namespace detail {

using MappedFiles = std::vector<ps::MappedTable::File>;

struct ParameterFiles {
  ParameterOptions options;
  std::shared_ptr<const MappedFiles> files;
  std::vector<ps::SavedElements> parts{};
};

struct ReaderState {
  ReaderState(ps::FileSystem& disk, const std::string& path, const ps::Manifest& manifest)
      : checkpoint{static_cast<std::int64_t>(manifest.step), manifest.metadata, path,
                   manifest.describe_lacks()} {
    const auto files = std::make_shared<MappedFiles>();
    for (const ps::SavedFile& file : manifest.files) {
      const std::string name = path + "/" + manifest.path_of(file);
      ps::require_size(disk, name, file);
      const auto mapped = std::make_shared<const ps::MappedFile>(name);
      files->push_back({{ps::MappedFile::as_input(mapped), name}, mapped});
    }
    ps::verify(disk, path, manifest);
    for (const ps::SavedVariable& saved : manifest.variables) {
      if (const auto* table = std::get_if<TableOptions>(&saved.declaration)) {
        auto rows = std::make_shared<const ps::MappedTable>(*table, *files, manifest.now());
        tables.emplace(table->name, TableReader(std::move(rows)));
        continue;
      }
      ParameterFiles parameter = {std::get<ParameterOptions>(saved.declaration), files};
      for (std::size_t i = 0; i < files->size(); ++i) {
        if (manifest.files[i].checkpoint == manifest.number)
          parameter.parts.emplace_back((*files)[i].tensors, parameter.options);
      }
      parameters.emplace(ps::name_of(saved.declaration),
                         ParameterReader(std::make_shared<ParameterFiles>(std::move(parameter))));
    }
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

/// A job may be saving to the folder, and remove the checkpoint that was the latest a moment ago.
std::shared_ptr<const detail::ReaderState> open_latest(const std::string& folder) {
  const std::shared_ptr<ps::FileSystem> disk = ps::real_files();
  std::pair<std::string, std::uint64_t> failed;
  while (true) {
    const auto [path, passed_over] = ps::Folder(*disk, folder).require_latest();
    std::pair<std::string, std::uint64_t> tried = {std::filesystem::absolute(path.value()), 0};
    try {
      const ps::Manifest manifest = ps::read_manifest(*disk, tried.first);
      tried.second = manifest.checksum;
      auto state = std::make_shared<const detail::ReaderState>(*disk, tried.first, manifest);
      if (!passed_over.empty()) fmt::print(stderr, "gradsum: open: {}\n", passed_over);
      return state;
    } catch (const Error&) {
      if (std::exchange(failed, tried) == tried) throw;
    }
  }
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
  std::vector<std::int64_t> sizes(packed.shape().begin(), packed.shape().end());
  sizes.push_back(options().dim);
  const Tensor rows = Tensor::empty(Shape(sizes));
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

ParameterReader::ParameterReader(std::shared_ptr<const detail::ParameterFiles> files)
    : files_(std::move(files)) {}

const ParameterOptions& ParameterReader::options() const { return files_->options; }

Tensor ParameterReader::pull() const {
  const Tensor values = Tensor::empty(options().shape);
  ps::read_values(files_->parts, 0,
                  {values.data<float>(), static_cast<std::size_t>(values.size())});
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
    return Reader(open_latest(folder));
  } catch (const Error& error) {
    fail("open: {}", error.what());
  }
}

}  // namespace gradsum
