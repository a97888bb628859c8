#pragma once

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <span>
#include "ps/src/protocol/declaration.h"
#include "ps/src/protocol/history.h"

// docs/checkpoints.md describes the format.

namespace gradsum::ps {

constexpr int checkpoint_version = 2;
constexpr std::size_t metadata_bytes_max = std::size_t{16} << 20;

struct SavedVariable {
  /// As if it had been saved with `optimizer`, before any update.
  SavedVariable afresh(const Optimizer& optimizer) const;

  /// With the learning rate of the moment.
  Declaration declaration{};
  std::int64_t optimizer_steps = 0;
  /// How many rows of a table exist.
  std::uint64_t stored_rows = 0;
  /// How many ids are being counted.
  std::uint64_t waiting_ids = 0;
};

struct SavedFile {
  bool operator==(const SavedFile&) const = default;

  /// The number of the checkpoint that wrote it.
  std::uint64_t checkpoint = 0;
  int shard = 0;
  int shards = 1;
  std::uint64_t bytes = 0;
  std::uint64_t checksum = 0;
  /// Whether an erasure or a compaction has written it. Its name then has its checksum, so that it
  /// can lie beside the file that it replaces.
  bool rewritten = false;

  /// Within its checkpoint's folder.
  std::string name() const;
};

struct Manifest {
  /// Null if it has none of that name.
  const SavedVariable* find(const std::string& name) const;
  /// The step by which rows are evicted.
  std::uint64_t now() const { return std::max(step, clock); }
  /// Its own run, and those that it has resumed with no step since.
  std::vector<std::uint64_t> runs() const;
  /// The files of each save that it is made of, oldest first.
  std::vector<std::span<const SavedFile>> links() const;
  /// Relative to the manifest's folder.
  std::string path_of(const SavedFile& file) const;

  /// "the metadata and parameter "p"", or nothing if it is whole.
  std::string describe_lacks() const;

  int version = checkpoint_version;
  std::uint64_t number = 0;
  /// Version 1 has none, so each such checkpoint is a run of its own, named by its checksum.
  Lineage lineage{};
  /// See History.
  std::uint64_t revision = 0;
  std::uint64_t loads = 0;
  /// Whether the servers asked for it, at their interval.
  bool periodic = false;
  /// Whether the servers saved it by themselves, when the job had ended.
  bool final = false;
  /// What only the workers held, or had not finished sending. It is whole if there is nothing.
  std::set<std::string> lacks{};
  std::uint64_t step = 0;
  /// The shards' own count, which is later if a worker that had gone further has left.
  std::uint64_t clock = 0;
  std::string metadata{};
  std::vector<SavedVariable> variables{};
  /// Oldest first: a later file's row replaces an earlier one's.
  std::vector<SavedFile> files{};
  /// Of its own text, when it has been read.
  std::uint64_t checksum = 0;
};

std::string to_json(const Manifest& manifest);
/// Throws Error naming `path` if the text is damaged or of a later version.
Manifest parse_manifest(std::string_view text, const std::string& path);

/// "checkpoint-000012"
std::string checkpoint_name(std::uint64_t number);
/// "shard-3", to which an extension is added.
std::string shard_name(int shard);

/// What `declared` becomes when `saved` is loaded into it: it takes the optimizer, the init and the
/// seed. Throws Error showing both if their sizes differ.
Declaration restored(const Declaration& declared, const Declaration& saved);

}  // namespace gradsum::ps
