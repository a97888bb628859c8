#pragma once

#include <gradsum/core/tensor.h>
#include <gradsum/ps/table_options.h>
#include <gradsum/worker/checkpoint.h>
#include <gradsum/worker/scan.h>
#include <gradsum/worker/views.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>

// Readers and their handles are cheap to copy, and any number of threads may use them together. A
// handle stays good after its reader has gone.

namespace gradsum {

namespace ps {
class MappedTable;
struct MappedParameter;
}  // namespace ps

namespace detail {
struct ReaderState;
}  // namespace detail

/// A table that can only be read.
class TableReader {
 public:
  const TableOptions& options() const;
  /// How many ids have a row.
  std::int64_t stored_rows() const;

  /// As Table's calls of these names, with the bits that they gave at the reader's step. They take
  /// no Lookup, since that is a worker's.
  Tensor pull(const IdView& ids) const;
  Tensor pull_stored(const IdView& ids) const;
  Scan scan(const ScanOptions& options = {}) const;

 private:
  friend struct detail::ReaderState;
  explicit TableReader(std::shared_ptr<const ps::MappedTable> table);
  Tensor read(const IdView& ids, bool stored_only) const;

  std::shared_ptr<const ps::MappedTable> table_;
};

/// A dense parameter that can only be read.
class ParameterReader {
 public:
  const ParameterOptions& options() const;
  /// A copy of the values, on the host.
  Tensor pull() const;

 private:
  friend struct detail::ReaderState;
  explicit ParameterReader(std::shared_ptr<const ps::MappedParameter> parameter);

  std::shared_ptr<const ps::MappedParameter> parameter_;
};

/// The tables and parameters of one step.
class Reader {
 public:
  std::int64_t step() const { return checkpoint().step; }
  const std::string& metadata() const { return checkpoint().metadata; }
  const Checkpoint& checkpoint() const;

  const std::map<std::string, TableReader>& tables() const;
  const std::map<std::string, ParameterReader>& parameters() const;
  /// Both throw Error, naming those that there are, if it has none of that name.
  const TableReader& table(const std::string& name) const;
  const ParameterReader& parameter(const std::string& name) const;

 private:
  friend Reader open(const std::string& folder);
  explicit Reader(std::shared_ptr<const detail::ReaderState> state);

  std::shared_ptr<const detail::ReaderState> state_;
};

/// Reads the checkpoint that Worker::load would take, with no job and no declarations. It verifies
/// the files and maps them, so rows take no memory of this process's own. It stays at that step,
/// and whole, when later saves remove the checkpoint.
Reader open(const std::string& folder);

}  // namespace gradsum
