#include "ps/src/checkpoint/receipt.h"

#include <algorithm>

#include "core/src/fail.h"
#include "ps/src/checkpoint/folder.h"
#include "ps/src/checkpoint/verification.h"

namespace gradsum::ps {
namespace {

/// Adds another shard's counts to `whole`. Only the first shard lists the replicated parameters.
void add_counts(Manifest& whole, const Manifest& part, const std::string& receipt) {
  auto more = part.variables.begin();
  for (SavedVariable& variable : whole.variables) {
    if (is_replicated(variable.declaration)) continue;
    if (more == part.variables.end() ||
        name_of(more->declaration) != name_of(variable.declaration)) {
      fail("{:?} lacks {}", receipt, title_of(variable.declaration));
    }
    variable.stored_rows += more->stored_rows;
    variable.waiting_ids += more->waiting_ids;
    ++more;
  }
  if (more != part.variables.end()) {
    fail("{:?} has {}, which the first shard lacks", receipt, title_of(more->declaration));
  }
}

}  // namespace

std::string receipt_name(int shard, std::uint64_t id) {
  return fmt::format("{}-{:016x}.json", shard_name(shard), id);
}

void leave_receipt(FileSystem& files, const std::string& folder, const Manifest& part,
                   std::uint64_t id) {
  const std::string path = folder + "/" + receipt_name(part.files.at(0).shard, id);
  files.sync_folder(folder);
  write_text(files, path + ".json", to_json(part));
  files.rename(path + ".json", path);
}

Manifest join_receipts(FileSystem& files, std::span<const std::string> folders, std::uint64_t id) {
  Manifest whole;
  for (int shard = 0; shard < std::ssize(folders); ++shard) {
    const std::string receipt = folders[shard] + "/" + receipt_name(shard, id);
    Manifest part = parse_manifest(read_text(files, receipt), receipt);
    if (part.files.size() != 1) fail("{:?} does not list one file", receipt);
    require_size(files, folders[shard] + "/" + part.path_of(part.files[0]), part.files[0]);
    if (shard == 0) {
      whole = std::move(part);
      continue;
    }
    if (part.revision != whole.revision) fail("the shards were not at one step");
    whole.files.push_back(part.files[0]);
    whole.clock = std::max(whole.clock, part.clock);
    whole.lacks.merge(part.lacks);
    add_counts(whole, part, receipt);
  }
  return whole;
}

}  // namespace gradsum::ps
