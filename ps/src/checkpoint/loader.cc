#include "ps/src/checkpoint/loader.h"

#include <algorithm>
#include <cstring>

#include "core/src/fail.h"
#include "ps/src/checkpoint/folder.h"
#include "ps/src/checkpoint/verification.h"
#include "ps/src/server/table_store.h"

namespace gradsum::ps {
namespace {

bool same_rules(const TableOptions& a, const TableOptions& b) {
  return a.min_count == b.min_count && a.evict_after_steps == b.evict_after_steps &&
         a.storage == b.storage;
}

}  // namespace

Loader::Loader(const ShardOptions& options, const VerifyPart& request)
    : options_(options), path_(request.path), manifest_(read_manifest(*options.files, path_)) {
  if (manifest_.checksum != request.checksum) {
    fail("server {} sees another {:?} than the first; all servers must share the folder",
         options.shard, path_);
  }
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

void Loader::require_room(const Catalog& catalog) const {
  if (options_.memory_bytes_max == SIZE_MAX) return;
  const auto shards = static_cast<std::size_t>(options_.shards);
  std::size_t bytes = 0;
  for (const SavedVariable& saved : manifest_.variables) {
    const auto entry =
        std::ranges::find(catalog.entries(), title_of(saved.declaration), &Catalog::Entry::title);
    const Declaration declared = entry != catalog.entries().end()
                                     ? restored(entry->declaration, saved.declaration)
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
    MemoryBudget unlimited(SIZE_MAX);
    bytes += TableStore(table, 0, options_, unlimited)
                 .bytes_with(saved.stored_rows / shards, saved.waiting_ids / shards);
  }
  if (bytes > options_.memory_bytes_max) {
    fail("{:?} needs about {} bytes on shard {}, whose memory limit is {}", path_, bytes,
         options_.shard, options_.memory_bytes_max);
  }
}

void Loader::require_ready(const Catalog& catalog) {
  if (!work_.advance(0)) fail("{:?} has not been verified", path_);
  for (const Catalog::Entry& entry : catalog.entries()) {
    const SavedVariable* saved = manifest_.find(name_of(entry.declaration));
    if (saved == nullptr) fail("the checkpoint has no {}", entry.title);
    restored(entry.declaration, saved->declaration);
  }
}

void Loader::restore(Catalog& catalog) {
  catalog.restart(manifest_.now());
  for (std::uint32_t table = 0; table < catalog.entries().size(); ++table) {
    const Catalog::Entry& entry = catalog.entries()[table];
    const SavedVariable& saved = *manifest_.find(name_of(entry.declaration));
    catalog.reset(table, restored(entry.declaration, saved.declaration), saved.optimizer_steps);
    targets_.emplace_back(make_target(entry)).saved = &saved.declaration;
    if (const auto* now = std::get_if<TableOptions>(&entry.declaration)) {
      keeps_rules_ = keeps_rules_ && same_rules(*now, std::get<TableOptions>(saved.declaration));
    }
  }
  plan_file(0, catalog);
}

Loader::Target Loader::make_target(const Catalog::Entry& entry) {
  Target target = {&entry.declaration};
  const auto* parameter = std::get_if<ParameterOptions>(&entry.declaration);
  if (parameter == nullptr) {
    target.table = static_cast<TableStore*>(entry.store.get());
  } else if (parameter->replicated && options_.shard == 0) {
    const auto elements = static_cast<std::size_t>(parameter->shape.elements());
    const std::size_t floats = elements * planes_of(*parameter);
    require_reply_fits(floats, options_);
    const std::shared_ptr<std::byte> memory = allocate(floats * sizeof(float));
    auto* values = reinterpret_cast<float*>(memory.get());
    target.part = {{0, elements}, values, values + elements};
    replicas_.emplace_back(memory, std::span(values, floats));
  } else {
    target.part = static_cast<ParameterStore&>(*entry.store).part();
  }
  return target;
}

void Loader::plan_file(std::size_t index, Catalog& catalog) {
  if (index == manifest_.files.size()) {
    for (const Target& target : targets_) {
      if (target.found == target.part.range.size()) continue;
      fail("{:?} lacks a part of {}", path_, title_of(*target.declaration));
    }
    catalog.forget_changes();
    return;
  }
  const SavedFile& file = manifest_.files[index];
  // With as many shards as wrote it, rows lie where they did. Parameters take turns by their
  // number, which may differ, and every save has all of them.
  const bool has_rows = file.shards != options_.shards || file.shard == options_.shard;
  const bool has_elements = file.checkpoint == manifest_.number;
  if (has_rows || has_elements)
    file_.emplace(*options_.files, path_ + "/" + manifest_.path_of(file));
  for (Target& target : targets_) {
    if (target.table != nullptr && has_rows) {
      plan_table(target);
    } else if (target.table == nullptr && has_elements) {
      plan_elements({*file_, std::get<ParameterOptions>(*target.declaration)}, target);
    }
  }
  work_.add([this, index, &catalog] { plan_file(index + 1, catalog); });
}

void Loader::plan_table(const Target& target) {
  const auto& table = std::get<TableOptions>(*target.saved);
  const SavedRows rows(file_.value(), table);
  work_.add(rows.size(), 8 + (rows.width() + rows.state_width()) * sizeof(float),
            [this, rows, &target](std::size_t begin, std::size_t end) {
              copy_rows(rows, begin, end, target);
            });
  if (target.table->counts() == nullptr) return;
  const SavedCounts counts(file_.value(), table);
  work_.add(counts.size(), 12, [this, counts, &target](std::size_t begin, std::size_t end) {
    copy_counts(counts, begin, end, target);
  });
}

std::span<float* const> Loader::place(const SavedIds& saved, bool are_rows, std::size_t begin,
                                      std::size_t end, const Target& target) {
  saved.read_ids(begin, end,
                 {.clock = manifest_.now(),
                  .lifetime = std::get<TableOptions>(*target.declaration).evict_after_steps,
                  .shard = options_.shard,
                  .shards = options_.shards},
                 batch_);
  return target.table->place(are_rows ? TableStore::Kind::rows : TableStore::Kind::counts,
                             batch_.ids, batch_.stamps);
}

void Loader::copy_rows(const SavedRows& saved, std::size_t begin, std::size_t end,
                       const Target& target) {
  const std::span<float* const> rows = place(saved, true, begin, end, target);
  if (rows.empty()) return;
  floats_.resize((end - begin) * saved.width());
  saved.read_rows(begin, floats_);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    target.table->write_values(floats_.data() + batch_.places[i] * saved.width(), rows[i]);
  }
  floats_.resize((end - begin) * saved.state_width());
  saved.read_state(begin, floats_);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::copy_n(floats_.data() + batch_.places[i] * saved.state_width(), saved.state_width(),
                rows[i] + target.table->value_floats());
  }
}

void Loader::copy_counts(const SavedCounts& saved, std::size_t begin, std::size_t end,
                         const Target& target) {
  const std::span<float* const> records = place(saved, false, begin, end, target);
  std::vector<std::int32_t> counts(end - begin);
  saved.read_counts(begin, counts);
  for (std::size_t i = 0; i < records.size(); ++i) {
    std::memcpy(records[i], &counts[batch_.places[i]], sizeof(std::int32_t));
  }
}

void Loader::plan_elements(const SavedElements& saved, Target& target) {
  const Range own = target.part.range;
  const Range both = {std::max(own.begin, saved.range().begin),
                      std::min(own.end, saved.range().end)};
  if (both.begin >= both.end) return;
  target.found += both.size();
  const std::size_t planes = planes_of(std::get<ParameterOptions>(*target.declaration));
  for (std::size_t plane = 0; plane < planes; ++plane) {
    float* out = target.part.plane(plane) + (both.begin - own.begin);
    work_.add(both.size(), sizeof(float), [=](std::size_t begin, std::size_t end) {
      saved.read(plane, both.begin + begin, {out + begin, end - begin});
    });
  }
}

}  // namespace gradsum::ps
