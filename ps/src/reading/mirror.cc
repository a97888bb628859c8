#include "ps/src/reading/mirror.h"

#include <algorithm>
#include <deque>
#include <utility>

#include <functional>
#include "core/src/fail.h"
#include "ps/src/checkpoint/part.h"
#include "ps/src/checkpoint/verification.h"
#include "ps/src/tables/catch_up.h"

namespace gradsum::ps {
namespace {

/// With no optimizer state and no counts.
Declaration as_served(const SavedVariable& saved) {
  Declaration served = saved.declaration;
  optimizer_of(served) = Sgd{};
  if (auto* table = std::get_if<TableOptions>(&served)) {
    table->min_count = 1;
    table->cache_rows = 0;
  } else {
    std::get<ParameterOptions>(served).replicated = false;
  }
  return served;
}

/// Hands over the values that `file` adds to its checkpoint.
void read_served(FileSystem& files, const std::string& path, const Manifest& manifest,
                 const SavedFile& file, const std::function<void(Slice)>& take) {
  const TensorReader reader(files, path + "/" + manifest.path_of(file));
  Work work;
  for (std::uint32_t number = 0; number < manifest.variables.size(); ++number) {
    const Declaration& declaration = manifest.variables[number].declaration;
    if (const auto* table = std::get_if<TableOptions>(&declaration)) {
      const SavedRows saved(reader, *table);
      work.add(saved.size(), saved.id_bytes(),
               [&, saved, number](std::size_t begin, std::size_t end) {
                 take({number, saved.read(begin, end, {manifest.now()}, false)});
               });
    } else if (file.checkpoint == manifest.number) {
      const SavedElements saved(reader, std::get<ParameterOptions>(declaration));
      work.add(saved.range().size(), sizeof(float),
               [&, saved, number](std::size_t begin, std::size_t end) {
                 std::vector<float> values(end - begin);
                 saved.read(0, saved.range().begin + begin, values);
                 take({number, {.rows = Array(std::move(values))}, saved.range().begin + begin});
               });
    }
  }
  work.finish();
}

}  // namespace

std::size_t Mirror::files_in_common(const Manifest& next) const {
  const auto same = [](const SavedVariable& a, const SavedVariable& b) {
    return ps::describe(as_served(a)) == ps::describe(as_served(b));
  };
  if (!catalog_ || next.number <= manifest_.number || next.now() < manifest_.now() ||
      !std::ranges::equal(next.variables, manifest_.variables, same))
    return 0;
  const auto [own, other] = std::ranges::mismatch(manifest_.files, next.files);
  // A later save of one unbroken run has all the rows of the links whose place it takes, unless
  // some have been erased from it.
  const bool supersedes = next.lineage.run == manifest_.lineage.run &&
                          next.loads == manifest_.loads && other != next.files.end() &&
                          other->checkpoint > manifest_.number &&
                          std::none_of(other, next.files.end(), std::mem_fn(&SavedFile::rewritten));
  return own == manifest_.files.end() || supersedes ? other - next.files.begin() : 0;
}

void Mirror::require_room(const Manifest& next, std::size_t bytes) const {
  const std::size_t used = catalog_ ? catalog_->budget().used() : 0;
  if (used + bytes <= options_.memory_bytes_max) return;
  fail("step {} needs about {} bytes beside the {} in use, and the memory limit is {}", next.step,
       bytes, used, options_.memory_bytes_max);
}

std::uint64_t Mirror::move_to(const std::string& path, const Manifest& manifest) {
  FileSystem& files = *options_.files;
  const std::span<const SavedFile> lacking =
      std::span(manifest.files).subspan(files_in_common(manifest));
  std::uint64_t bytes = 0;
  for (const SavedFile& file : lacking) {
    Work verifying;
    plan_verification(files, path, manifest, file, verifying);
    verifying.finish();
    bytes += file.bytes;
  }
  require_complete(files, path, manifest);

  // Everything goes into a second catalog, and an increment waits in `slices`.
  std::unique_ptr<Catalog> fresh;
  if (lacking.size() == manifest.files.size()) {
    fresh = std::make_unique<Catalog>(options_);
    fresh->restart(manifest.now());
  }
  std::size_t growth = 0;
  for (std::uint32_t number = 0; number < manifest.variables.size(); ++number) {
    const SavedVariable& saved = manifest.variables[number];
    if (fresh) fresh->declare({number, as_served(saved)});
    const Catalog::Entry& entry = (fresh ? fresh : catalog_)->entry(number);
    const auto rows = static_cast<std::uint64_t>(entry.usage().rows);
    if (entry.rows) growth += entry.rows->growth_for(std::max(saved.stored_rows, rows) - rows, 0);
  }
  require_room(manifest, growth + (fresh ? fresh->budget().used() : 0));
  std::deque<Slice> slices;
  for (const SavedFile& file : lacking) {
    read_served(files, path, manifest, file, [&](Slice slice) {
      fresh ? take_slice(*fresh, slice) : slices.push_back(std::move(slice));
    });
  }

  const std::lock_guard lock(mutex_);
  if (fresh) catalog_ = std::move(fresh);
  try {
    catalog_->lift_limit(true);
    catalog_->advance(manifest.now());
    for (const Slice& slice : slices) take_slice(*catalog_, slice);
  } catch (...) {
    // The machine has run out of memory, and half a step must not be served.
    catalog_ = nullptr;
    throw;
  }
  path_ = path;
  manifest_ = manifest;
  return bytes;
}

Description Mirror::describe() const {
  Description description = {
      .path = path_,
      .lacks = manifest_.describe_lacks(),
      .metadata = Array(std::vector(manifest_.metadata.begin(), manifest_.metadata.end())),
      .runs = manifest_.runs()};
  for (std::uint32_t number = 0; number < manifest_.variables.size(); ++number) {
    description.variables.push_back(
        {manifest_.variables[number].declaration,
         static_cast<std::uint64_t>(catalog_->entry(number).usage().rows)});
  }
  return description;
}

bool Mirror::ask(const std::shared_ptr<Respond>& reader, Query query) {
  const std::lock_guard lock(mutex_);
  if (!catalog_) return false;
  if (!query.shard) {
    (*reader)({.call = query.call, .threads = 1, .holdings = {{.run = run}}});
    return true;
  }
  const Moment moment = {.run = run, .step = manifest_.step, .edition = manifest_.checksum};
  readers_.ask(reader, std::move(query), {*catalog_, moment, true, [this] { return describe(); }});
  return true;
}

}  // namespace gradsum::ps
