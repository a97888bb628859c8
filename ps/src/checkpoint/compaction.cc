#include "ps/src/checkpoint/compaction.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "ps/src/checkpoint/rewriter.h"
#include "ps/src/checkpoint/verification.h"
#include "ps/src/storage/row_index.h"

namespace gradsum::ps {
namespace {

/// The new file of one of the checkpoint's own shards. It adds to each table's count of `rows`.
SavedFile fold_shard(const Rewriter& rewriter, const Rewriter::Entry& entry, const SavedFile& own,
                     std::map<std::string, std::uint64_t>& rows) {
  const Manifest& manifest = entry.manifest;
  // The latest first, and rows before counts, so that the first of an id is the one that holds.
  std::vector<SavedFile> sources;
  std::copy_if(
      manifest.files.rbegin(), manifest.files.rend(), std::back_inserter(sources),
      [&](const SavedFile& file) { return file.shards != own.shards || file.shard == own.shard; });
  std::string current;
  std::unique_ptr<HashIndex> seen;
  const auto choose = [&](const TableOptions& table, const SavedRows& saved) {
    if (std::exchange(current, table.name) != table.name) seen = std::make_unique<HashIndex>();
    std::vector<bool> kept(saved.size());
    saved.for_each({manifest.now(), {}, own.shard, own.shards},
                   [&](std::int64_t id, std::size_t place) {
                     std::uint32_t slot = 0;
                     seen->find({&id, 1}, &slot);
                     kept[place] = slot == 0;
                     seen->insert(id, 1);
                   });
    if (saved.kind() == SavedRows::Kind::rows) rows[table.name] += std::ranges::count(kept, true);
    return kept;
  };
  return rewriter.write(entry, own, sources, choose);
}

/// Writes the files of the full checkpoint, and returns its manifest.
Rewriter::Entry fold(const Rewriter& rewriter, const Rewriter::Entry& entry) {
  Rewriter::Entry folded = entry;
  folded.manifest.files.clear();
  std::map<std::string, std::uint64_t> rows;
  for (const SavedFile& file : entry.manifest.files) {
    if (file.checkpoint == entry.manifest.number)
      folded.manifest.files.push_back(fold_shard(rewriter, entry, file, rows));
  }
  // Under async, a shard whose steps were behind has counted rows that have expired.
  for (SavedVariable& each : folded.manifest.variables)
    each.stored_rows = rows[name_of(each.declaration)];
  return folded;
}

}  // namespace

Compacted compact_saved(FileSystem& files, const std::string& folder) {
  const Rewriter rewriter(files, folder);
  const std::string path = Folder(files, folder).require_latest().path.value();
  const Rewriter::Entry& entry =
      *std::ranges::find(rewriter.checkpoints(), path, &Rewriter::Entry::path);
  verify(files, path, entry.manifest);
  const auto saves =
      static_cast<std::size_t>(std::ranges::count(entry.manifest.files, 0, &SavedFile::shard));
  rewriter.edit([&] {
    if (saves > 1) rewriter.replace_manifest(fold(rewriter, entry));
  });
  return {path, saves - 1};
}

}  // namespace gradsum::ps
