#include "ps/src/checkpoint/folder.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "core/src/fail.h"
#include "ps/src/checkpoint/part.h"

namespace gradsum::ps {
namespace {

constexpr std::string_view prefix = "checkpoint-";
constexpr std::string_view draft_suffix = ".partial";
constexpr std::uint64_t manifest_bytes_max = std::uint64_t{128} << 20;

std::optional<std::uint64_t> number_of(std::string_view name) {
  if (!name.starts_with(prefix)) return std::nullopt;
  std::uint64_t number = 0;
  std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
  if (name != checkpoint_name(number) || number >= INT64_MAX) return std::nullopt;
  return number;
}

std::string receipt_of(const std::string& draft, int shard) {
  return fmt::format("{}/{}.json", draft, shard_name(shard));
}

std::unique_ptr<OutputFile> write_text(FileSystem& files, const std::string& path,
                                       const std::string& text) {
  std::unique_ptr<OutputFile> file = files.create(path);
  file->append(std::as_bytes(std::span(text)));
  return file;
}

}  // namespace

bool is_checkpoint_file(const std::string& name) {
  return name == manifest_name || (name.starts_with("shard-") &&
                                   (name.ends_with(".safetensors") || name.ends_with(".json")));
}

std::string read_text(FileSystem& files, const std::string& path) {
  const std::unique_ptr<InputFile> file = files.open(path);
  const std::uint64_t bytes = file->size();
  if (bytes > manifest_bytes_max) {
    fail("{:?} cannot be used: expected at most {} bytes, got {}", path, manifest_bytes_max, bytes);
  }
  std::string text(bytes, ' ');
  file->read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

Manifest read_manifest(FileSystem& files, const std::string& path) {
  const std::string file = path + "/" + manifest_name;
  return parse_manifest(read_text(files, file), file);
}

std::vector<std::uint64_t> Folder::numbers() const {
  std::vector<std::uint64_t> numbers;
  for (const std::string& name : files_.list(path_)) {
    if (const std::optional<std::uint64_t> number = number_of(name)) numbers.push_back(*number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

std::uint64_t Folder::next_number() const {
  const std::vector<std::uint64_t> taken = numbers();
  std::uint64_t number = taken.empty() ? 1 : taken.back() + 1;
  while (files_.exists(draft(number))) ++number;
  return number;
}

std::string Folder::checkpoint(std::uint64_t number) const {
  return path_ + "/" + checkpoint_name(number);
}

std::string Folder::draft(const std::string& name) const {
  return fmt::format("{}/{}{}", path_, name, draft_suffix);
}

std::optional<std::string> Folder::latest() const {
  if (const std::vector<std::uint64_t> all = numbers(); !all.empty()) return checkpoint(all.back());
  // Also if it has lost its manifest, so that the error names that.
  if (std::ranges::any_of(files_.list(path_), is_checkpoint_file)) return path_;
  return std::nullopt;
}

void Folder::leave_receipt(const std::string& draft, const Manifest& part) const {
  files_.sync_folder(draft);
  write_text(files_, receipt_of(draft, part.files.at(0).shard), to_json(part));
}

bool Folder::has_receipts(const std::string& draft, int shards) const {
  for (int shard = 0; shard < shards; ++shard) {
    const std::string receipt = receipt_of(draft, shard);
    if (!files_.exists(receipt) || !read_text(files_, receipt).ends_with("\n}\n")) return false;
  }
  return true;
}

Manifest Folder::join_receipts(const std::string& draft, int shards) const {
  Manifest whole;
  for (int shard = 0; shard < shards; ++shard) {
    const std::string receipt = receipt_of(draft, shard);
    Manifest part = parse_manifest(read_text(files_, receipt), receipt);
    if (part.files.size() != 1) fail("{:?} does not list one file", receipt);
    require_size(files_, draft + "/" + part.path_of(part.files[0]), part.files[0]);
    if (shard == 0) {
      whole = std::move(part);
      continue;
    }
    whole.files.push_back(part.files[0]);
    whole.clock = std::max(whole.clock, part.clock);
    // Only the first shard lists the replicated parameters.
    auto variable = whole.variables.begin();
    for (const SavedVariable& more : part.variables) {
      variable = std::find_if(variable, whole.variables.end(), [&](const SavedVariable& each) {
        return name_of(each.declaration) == name_of(more.declaration);
      });
      if (variable == whole.variables.end()) fail("{:?} lists other tables", receipt);
      variable->stored_rows += more.stored_rows;
      variable->waiting_ids += more.waiting_ids;
    }
  }
  return whole;
}

std::uint64_t Folder::publish(const Manifest& manifest) const {
  const std::string from = draft(manifest.number);
  const std::string to = checkpoint(manifest.number);
  for (const SavedFile& file : manifest.files) {
    if (file.checkpoint == manifest.number) files_.remove(receipt_of(from, file.shard));
  }
  write_text(files_, from + "/" + manifest_name, to_json(manifest))->sync();
  files_.sync_folder(from);
  // Read back before and after, since older checkpoints are about to go on the strength of this
  // one.
  read_manifest(files_, from);
  files_.rename(from, to);
  files_.sync_folder(path_);
  return read_manifest(files_, to).checksum;
}

void Folder::prune(std::size_t keep) const {
  std::vector<std::uint64_t> old = numbers();
  if (old.size() <= keep) return;
  std::set<std::uint64_t> needed;
  for (; keep > 0; --keep, old.pop_back()) {
    const Manifest kept = read_manifest(files_, checkpoint(old.back()));
    for (const SavedFile& file : kept.files) needed.insert(file.checkpoint);
  }
  // The newest first, so that an increment never outlives what it rests on.
  for (auto number = old.rbegin(); number != old.rend(); ++number) {
    if (needed.contains(*number)) continue;
    files_.rename(checkpoint(*number), draft(*number));
    files_.sync_folder(path_);
  }
  sweep();
}

void Folder::sweep() const {
  for (const std::string& name : files_.list(path_)) {
    if (!name.starts_with(prefix) || !name.ends_with(draft_suffix)) continue;
    const std::string folder = path_ + "/" + name;
    const std::vector<std::string> inside =
        files_.is_link(folder) ? std::vector<std::string>() : files_.list(folder);
    for (const std::string& file : inside) {
      if (is_checkpoint_file(file)) files_.remove(fmt::format("{}/{}", folder, file));
    }
    if (std::ranges::all_of(inside, is_checkpoint_file)) files_.remove(folder);
  }
}

}  // namespace gradsum::ps
