#include "ps/src/checkpoint/loader.h"

#include <algorithm>
#include <cstring>

#include "core/src/fail.h"
#include "kernels/src/update_rule.h"
#include "ps/src/checkpoint/folder.h"
#include "ps/src/checkpoint/read_cache.h"
#include "ps/src/checkpoint/verification.h"

namespace gradsum::ps {
namespace {

bool same_rules(const TableOptions& a, const TableOptions& b) {
  return a.min_count == b.min_count && a.evict_after_steps == b.evict_after_steps &&
         a.storage == b.storage;
}

}  // namespace

Loader::Loader(const ShardOptions& options, const VerifyPart& request)
    : options_(options),
      path_(request.path),
      manifest_(read_manifest(*options.files, path_)),
      fresh_(request.fresh) {
  if (manifest_.checksum != request.checksum) {
    fail("server {} sees another {:?} than the first; all servers must share the folder",
         options.shard, path_);
  }
  if (options.reads) cache_hold_ = options.reads->hold();
  for (const SavedFile& file : manifest_.files) {
    if (file.shard % options.shards == options.shard) {
      plan_verification(*options.files, path_, manifest_, file, work_);
    } else if (file.shards != options.shards || file.checkpoint == manifest_.number) {
      require_size(*options.files, path_ + "/" + manifest_.path_of(file), file);
    }
  }
  if (options.shard == 0)
    work_.add([this] { require_complete(*options_.files, path_, manifest_); });
}

Extent Loader::extent() const {
  return {work_.extent().bytes, std::max(work_.extent().bytes_total, restored_bytes_)};
}

SavedVariable Loader::wanted(std::size_t table, const SavedVariable& saved) const {
  if (table >= fresh_.size()) return saved;
  SavedVariable changed = saved.afresh(fresh_[table]);
  validate(changed.declaration);
  return changed;
}

void Loader::require_room(Catalog& catalog) const {
  if (options_.memory_bytes_max == SIZE_MAX) return;
  const auto shards = static_cast<std::size_t>(options_.shards);
  std::size_t bytes = catalog.fixed_bytes();
  for (const SavedVariable& saved : manifest_.variables) {
    const auto entry =
        std::ranges::find(catalog.entries(), title_of(saved.declaration), &Catalog::Entry::title);
    const auto number = static_cast<std::size_t>(entry - catalog.entries().begin());
    const Declaration declared =
        entry != catalog.entries().end()
            ? restored(entry->declaration, wanted(number, saved).declaration)
            : saved.declaration;
    if (const auto* parameter = std::get_if<ParameterOptions>(&declared)) {
      const auto elements =
          static_cast<std::size_t>(parameter->replicated ? 0 : parameter->shape.elements());
      bytes += elements / shards * planes_of(*parameter) * sizeof(float);
      continue;
    }
    const auto& table = std::get<TableOptions>(declared);
    // A shorter lifetime drops rows as they are read, and nothing tells how many.
    if (table.evict_after_steps.value_or(INT64_MAX) <
        std::get<TableOptions>(saved.declaration).evict_after_steps.value_or(0))
      continue;
    bytes += catalog.bytes_for(table, saved.stored_rows / shards, saved.waiting_ids / shards);
    if (entry != catalog.entries().end() && entry->rows)
      entry->rows->reserve_disk_for_load(table.optimizer, saved.stored_rows / shards);
  }
  if (bytes > options_.memory_bytes_max) {
    fail("{:?} needs about {} bytes on shard {}, whose memory limit is {}", path_, bytes,
         options_.shard, options_.memory_bytes_max);
  }
}

void Loader::require_ready(const Catalog& catalog) {
  if (!work_.advance(0)) fail("{:?} has not been verified", path_);
  for (std::size_t table = 0; table < catalog.entries().size(); ++table) {
    const Catalog::Entry& entry = catalog.entries()[table];
    const SavedVariable* saved = manifest_.find(name_of(entry.declaration));
    if (saved == nullptr) fail("the checkpoint has no {}", entry.title);
    restored(entry.declaration, wanted(table, *saved).declaration);
  }
}

void Loader::restore(Catalog& catalog) {
  work_ = {};
  for (const SavedFile& file : manifest_.files)
    restored_bytes_ += has_own_rows(file) ? file.bytes : 0;
  catalog.restart(manifest_.now());
  keeps_rules_ = fresh_.empty();
  for (std::uint32_t table = 0; table < catalog.entries().size(); ++table) {
    const Catalog::Entry& entry = catalog.entries()[table];
    const SavedVariable& saved = *manifest_.find(name_of(entry.declaration));
    const SavedVariable loaded = wanted(table, saved);
    catalog.reset(table, restored(entry.declaration, loaded.declaration), loaded.optimizer_steps);
    targets_.push_back(make_target(entry, saved.declaration, table >= fresh_.size()));
    if (const auto* now = std::get_if<TableOptions>(&entry.declaration)) {
      keeps_rules_ = keeps_rules_ && same_rules(*now, std::get<TableOptions>(saved.declaration));
    }
  }
  plan_file(0, catalog);
}

Loader::Target Loader::make_target(const Catalog::Entry& entry, const Declaration& saved,
                                   bool with_state) const {
  Target target = {&entry, &saved, with_state, entry.elements ? entry.elements->range() : Range()};
  if (!is_replicated(entry.declaration) || options_.shard != 0) return target;
  const auto& parameter = std::get<ParameterOptions>(entry.declaration);
  target.range.end = static_cast<std::size_t>(parameter.shape.elements());
  const std::size_t floats = target.range.end * planes_of(parameter);
  require_reply_fits(floats, options_);
  target.replica = std::make_shared<std::vector<float>>(floats);
  if (floats > target.range.end)
    initialise_state(parameter.optimizer, target.range.end, &(*target.replica)[target.range.end]);
  return target;
}

std::vector<Array<float>> Loader::replicas() const {
  std::vector<Array<float>> replicas;
  for (const Target& target : targets_) {
    if (target.replica) replicas.emplace_back(target.replica, *target.replica);
  }
  return replicas;
}

void Loader::plan_file(std::size_t index, Catalog& catalog) {
  if (index > 0 && manifest_.files[index - 1].shard == manifest_.files[index - 1].shards - 1)
    catalog.mark_saved(links_++);
  if (index == manifest_.files.size()) {
    for (const Target& target : targets_) {
      if (target.found == target.range.size()) continue;
      fail("{:?} lacks a part of {}", path_, target.entry->title);
    }
    return;
  }
  const SavedFile& file = manifest_.files[index];
  const bool has_rows = has_own_rows(file);
  // Parameters take turns by their number, which may differ, and every save has all of them.
  const bool has_elements = file.checkpoint == manifest_.number;
  if (has_rows || has_elements) {
    const std::string path = path_ + "/" + manifest_.path_of(file);
    std::unique_ptr<InputFile> input = options_.files->open(path);
    if (options_.reads && file.shards != options_.shards)
      input = options_.reads->share(std::move(input), path);
    file_.emplace(std::move(input), path);
  }
  for (std::uint32_t table = 0; table < targets_.size(); ++table) {
    Target& target = targets_[table];
    if (target.entry->rows && has_rows) {
      plan_table(table, catalog);
    } else if (target.entry->elements && has_elements) {
      plan_elements({*file_, std::get<ParameterOptions>(*target.saved)}, target);
    }
  }
  work_.add([this, index, &catalog] { plan_file(index + 1, catalog); });
}

void Loader::plan_table(std::uint32_t table, Catalog& catalog) {
  const TableOptions& now = *targets_[table].entry->table();
  const SavedRows::Filter filter = {manifest_.now(), now.evict_after_steps, options_.shard,
                                    options_.shards};
  const bool with_state = targets_[table].with_state;
  for (const auto kind : {SavedRows::Kind::rows, SavedRows::Kind::counts}) {
    if (kind == SavedRows::Kind::counts && now.min_count == 1) break;
    const SavedRows saved(file_.value(), std::get<TableOptions>(*targets_[table].saved), kind);
    work_.add(saved.size(), saved.id_bytes(), [=, &catalog](std::size_t begin, std::size_t end) {
      catalog.put(table, saved.read(begin, end, filter, with_state), "load");
    });
  }
}

void Loader::plan_elements(const SavedElements& saved, Target& target) {
  const Range own = target.range;
  const Range both = {std::max(own.begin, saved.range().begin),
                      std::min(own.end, saved.range().end)};
  if (both.begin >= both.end) return;
  target.found += both.size();
  const std::size_t planes = target.with_state ? target.entry->elements->planes() : 1;
  for (std::size_t plane = 0; plane < planes; ++plane) {
    work_.add(both.size(), sizeof(float), [=, &target](std::size_t begin, std::size_t end) {
      const std::size_t first = both.begin + begin;
      if (target.replica)
        return saved.read(plane, first,
                          {&(*target.replica)[plane * own.size() + first], end - begin});
      std::vector<float> floats(end - begin);
      saved.read(plane, first, floats);
      target.entry->elements->write(plane, first - own.begin, floats);
    });
  }
}

}  // namespace gradsum::ps
