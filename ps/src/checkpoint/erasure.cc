#include "ps/src/checkpoint/erasure.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/checkpoint/rewriter.h"
#include "ps/src/checkpoint/verification.h"
#include "ps/src/storage/expiry.h"

namespace gradsum::ps {
namespace {

using Entry = Rewriter::Entry;

/// Null if the checkpoint has no table of that name.
const TableOptions* table_in(const Manifest& manifest, const std::string& name) {
  const SavedVariable* found = manifest.find(name);
  return found != nullptr ? std::get_if<TableOptions>(&found->declaration) : nullptr;
}

class Erasure {
 public:
  Erasure(FileSystem& files, const std::string& folder, std::string table,
          std::span<const std::int64_t> ids)
      : files_(files),
        rewriter_(files, folder),
        table_(std::move(table)),
        ids_(ids.begin(), ids.end()) {
    std::set<std::string> names;
    for (const Entry& entry : rewriter_.checkpoints()) {
      for (const SavedVariable& variable : entry.manifest.variables) {
        if (const auto* known = std::get_if<TableOptions>(&variable.declaration))
          names.insert(known->name);
      }
    }
    if (table_.empty() && names.size() == 1) table_ = *names.begin();
    if (!names.contains(table_)) {
      fail("expected --table to name one of {:.2000}; got {:?}", fmt::format("{}", names), table_);
    }
    if (const std::vector<std::string> left = rewriter_.clear_drafts(); !left.empty()) {
      fail("{:?} may have those rows too, and is no checkpoint; remove it first", left.front());
    }
  }

  Erased run() {
    // Nothing is written before all is known to be sound, so no damage gets a new checksum.
    for (const Entry& entry : rewriter_.checkpoints()) {
      for (const SavedFile& file : entry.manifest.files) search(entry, file);
    }
    Erased erased;
    rewriter_.edit([&] {
      for (const Entry& entry : rewriter_.checkpoints())
        erased.checkpoints += rewrite(entry) ? 1 : 0;
    });
    std::unordered_set<std::int64_t> found;
    for (const auto& [key, file] : searched_) {
      erased.files += file.hits.empty() ? 0 : 1;
      for (const Hit& hit : file.hits) found.insert(hit.id);
    }
    erased.ids = found.size();
    return erased;
  }

 private:
  struct Hit {
    std::int64_t id;
    bool is_row;
    std::uint64_t stamp;
  };
  struct Searched {
    std::vector<Hit> hits;
    std::optional<SavedFile> replacement;
  };

  void search(const Entry& entry, const SavedFile& file) {
    const TableOptions* table = table_in(entry.manifest, table_);
    const auto [known, is_new] = searched_.try_emplace({file.checkpoint, file.name()});
    if (!is_new || table == nullptr) return;
    Work work;
    plan_verification(files_, entry.path, entry.manifest, file, work);
    const TensorReader reader(files_, entry.path + "/" + entry.manifest.path_of(file));
    std::vector<Hit>& hits = known->second.hits;
    for (const auto kind : {SavedRows::Kind::rows, SavedRows::Kind::counts}) {
      const SavedRows saved(reader, *table, kind);
      work.add(saved.size(), sizeof(std::int64_t),
               [&, saved, kind](std::size_t begin, std::size_t end) {
                 const SavedRows::Selected batch = saved.select(begin, end, {});
                 for (std::size_t i = 0; i < batch.ids.size(); ++i) {
                   if (!ids_.contains(batch.ids[i])) continue;
                   hits.push_back({batch.ids[i], kind == SavedRows::Kind::rows,
                                   batch.stamps.empty() ? 0 : batch.stamps[i]});
                 }
               });
    }
    work.finish();
  }

  /// Returns whether the checkpoint had any of the ids.
  bool rewrite(const Entry& entry) {
    const auto choose = [&](const TableOptions& table, const SavedRows& saved) {
      std::vector<bool> kept(saved.size(), true);
      if (table.name == table_)
        saved.for_each(
            {}, [&](std::int64_t id, std::size_t place) { kept[place] = !ids_.contains(id); });
      return kept;
    };
    Entry changed = entry;
    std::vector<Hit> hits;
    for (SavedFile& file : changed.manifest.files) {
      Searched& searched = searched_.at({file.checkpoint, file.name()});
      if (searched.hits.empty()) continue;
      hits.insert(hits.end(), searched.hits.begin(), searched.hits.end());
      if (!searched.replacement)
        searched.replacement = rewriter_.write(entry, file, {&file, 1}, choose);
      file = *searched.replacement;
    }
    if (hits.empty()) return false;
    discount(hits, changed.manifest);
    rewriter_.replace_manifest(changed);
    return true;
  }

  /// Takes what a load would have made of `hits`, oldest first, off the manifest's totals.
  void discount(std::span<const Hit> hits, Manifest& manifest) const {
    for (SavedVariable& variable : manifest.variables) {
      if (name_of(variable.declaration) != table_) continue;
      auto lifetime = std::get<TableOptions>(variable.declaration).evict_after_steps;
      // The totals of a full checkpoint are those of its files.
      if (manifest.files.front().checkpoint == manifest.number) lifetime.reset();
      std::map<std::int64_t, bool> has_row;
      for (const Hit& hit : hits) {
        if (!lifetime || !has_expired(hit.stamp, *lifetime, manifest.now()))
          has_row[hit.id] |= hit.is_row;
      }
      for (const auto& [id, is_row] : has_row) {
        std::uint64_t& total = is_row ? variable.stored_rows : variable.waiting_ids;
        total -= std::min<std::uint64_t>(total, 1);
      }
    }
  }

  FileSystem& files_;
  Rewriter rewriter_;
  std::string table_;
  std::unordered_set<std::int64_t> ids_;
  /// By the file's checkpoint and name.
  std::map<std::pair<std::uint64_t, std::string>, Searched> searched_;
};

}  // namespace

Erased erase_saved(FileSystem& files, const std::string& folder, const std::string& table,
                   std::span<const std::int64_t> ids) {
  return Erasure(files, folder, table, ids).run();
}

}  // namespace gradsum::ps
