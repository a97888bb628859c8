#pragma once

#include <gradsum/core/tensor.h>
#include <gradsum/ps/table_options.h>
#include <gradsum/worker/checkpoint.h>
#include <gradsum/worker/scan.h>
#include <gradsum/worker/views.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

// Readers and their handles are cheap to copy, and any number of threads may use them together. A
// handle stays good after its reader has gone.
//
// Each call sees one whole step. For an opened checkpoint that is always the same. For an attached
// reader it is the latest, and step() then says which the calling thread's last call saw.

namespace gradsum {

namespace detail {
class ReaderSource;
}  // namespace detail

/// A table that can only be read.
class TableReader {
 public:
  const TableOptions& options() const { return *options_; }
  /// Its reader's.
  std::int64_t step() const;
  /// How many ids have a row.
  std::int64_t stored_rows() const;

  /// As Table's calls of these names, with the bits that they give at that step. They take no
  /// Lookup, since that is a worker's.
  Tensor pull(const IdView& ids) const;
  Tensor pull_stored(const IdView& ids) const;
  /// All its batches are of one step. If the servers cannot keep the old values of all rows that
  /// change meanwhile, it throws Error.
  Scan scan(const ScanOptions& options = {}) const;

 private:
  friend class Reader;
  TableReader(std::shared_ptr<detail::ReaderSource> source,
              std::shared_ptr<const TableOptions> options);

  std::shared_ptr<detail::ReaderSource> source_;
  std::shared_ptr<const TableOptions> options_;
};

/// A dense parameter that can only be read.
class ParameterReader {
 public:
  const ParameterOptions& options() const { return *options_; }
  /// A copy of the values, on the host.
  Tensor pull() const;

 private:
  friend class Reader;
  ParameterReader(std::shared_ptr<detail::ReaderSource> source,
                  std::shared_ptr<const ParameterOptions> options);

  std::shared_ptr<detail::ReaderSource> source_;
  std::shared_ptr<const ParameterOptions> options_;
};

/// One table's part of Reader::pull. It borrows its ids.
struct TableReaderIds {
  TableReader table;
  IdView ids;
};

/// The tables and parameters of a checkpoint or a job.
class Reader {
 public:
  /// Made by gradsum::open and attach.
  explicit Reader(std::shared_ptr<detail::ReaderSource> source);

  // These five ask no server. A job has no metadata and no path, and its servers do not have its
  // replicated parameters.
  std::int64_t step() const;
  std::string metadata() const { return checkpoint().metadata; }
  Checkpoint checkpoint() const;
  /// These last as long as the reader, and stay as they are.
  const std::map<std::string, TableReader>& tables() const;
  const std::map<std::string, ParameterReader>& parameters() const;

  /// A call that reads no rows. Returns its step.
  std::int64_t refresh() const;
  /// Both throw Error, naming those that there are, if it has none of that name after a refresh.
  TableReader table(const std::string& name) const;
  ParameterReader parameter(const std::string& name) const;
  /// What each table's pull would give, all at one step.
  std::vector<Tensor> pull(const std::vector<TableReaderIds>& pulls) const;

 private:
  friend class TableReader;
  struct Listings;
  static std::vector<Tensor> read(detail::ReaderSource& source,
                                  std::span<const TableReaderIds> pulls, bool stored_only);

  std::shared_ptr<detail::ReaderSource> source_;
  std::shared_ptr<Listings> listings_;
};

/// Reads the checkpoint that Worker::load would take, with no job and no declarations. It verifies
/// the files and maps them, so rows take no memory of this process's own. It stays at that step,
/// and whole, when later saves remove the checkpoint.
Reader open(const std::string& folder);

struct AttachOptions {
  /// "host:port" of the job's servers in any order, or of servers that were started with --serve.
  std::vector<std::string> servers{};
  /// The name that the job's workers gave. It then also reads a later job of that name. Empty takes
  /// GRADSUM_JOB from the environment, or else the one job that is there.
  std::string job{};
  /// The servers' token, or the one that can only read. These are as in ConnectOptions.
  std::string token{};
  std::string tls_ca_file{};
  /// How long a call waits for the servers, the job and a whole step.
  std::int64_t timeout_ms = 30'000;
  /// Asked about every 50 ms during a long wait, on the waiting thread. True ends the call.
  std::function<bool()> interrupted{};
};

/// Reads a job that runs on standalone servers or has finished there, or a folder that they serve.
/// It is no member of the job, and never holds that up or changes it. A call that cannot reach the
/// tables throws an Error of the kind job_failed, and the next call tries again.
Reader attach(const AttachOptions& options);

}  // namespace gradsum
