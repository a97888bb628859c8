#include "ps/src/checkpoint/saver.h"

#include <algorithm>

#include "core/src/fail.h"
#include "ps/src/checkpoint/part.h"
#include "ps/src/checkpoint/receipt.h"

namespace gradsum::ps {
namespace {

void add_replica(const ParameterOptions& parameter, const Array<float>& replica,
                 std::vector<TensorSource>& tensors) {
  const auto elements = static_cast<std::size_t>(parameter.shape.elements());
  if (replica.size() != elements * planes_of(parameter)) {
    fail("expected {} values of {}, got {}", elements * planes_of(parameter), title_of(parameter),
         replica.size());
  }
  const auto read = [=](std::size_t plane, std::size_t first, std::span<float> out) {
    std::copy_n(replica.data() + plane * elements + first, out.size(), out.begin());
  };
  add_parameter(parameter, {0, elements}, read, tensors);
}

}  // namespace

Saver::Saver(const ShardOptions& options, Catalog& catalog, WritePart request, std::string draft,
             Manifest receipt)
    : catalog_(catalog),
      request_(std::move(request)),
      files_(*options.files),
      draft_(std::move(draft)),
      receipt_(std::move(receipt)) {
  receipt_.clock = catalog.clock();
  receipt_.files = {{receipt_.number, options.shard, options.shards}};
  std::vector<TensorSource> tensors;
  for (std::uint32_t table = 0; table < catalog.entries().size(); ++table) {
    const Catalog::Entry& entry = catalog.entries()[table];
    const auto extra = std::ranges::find(request_.held_by_workers, table, &HeldByWorkers::table);
    const bool has_extra = extra != request_.held_by_workers.end();
    if (is_replicated(entry.declaration) && !has_extra) continue;
    SavedVariable& saved =
        receipt_.variables.emplace_back(SavedVariable{entry.declaration, entry.optimizer_steps});
    Optimizer& optimizer = optimizer_of(saved.declaration);
    if (has_extra && extra->lr) optimizer = with_lr(optimizer, *extra->lr, "set_lr");

    const auto* parameter = std::get_if<ParameterOptions>(&entry.declaration);
    if (parameter == nullptr) {
      saved.stored_rows = static_cast<std::uint64_t>(entry.usage().rows);
      saved.waiting_ids = static_cast<std::uint64_t>(entry.usage().waiting_ids);
      add_table(*entry.table(), *entry.rows, request_.incremental, tensors);
    } else if (parameter->replicated) {
      saved.optimizer_steps = extra->optimizer_steps;
      add_replica(*parameter, extra->replica, tensors);
    } else {
      add_parameter(*parameter, entry.elements->range(),
                    std::bind_front(&ParameterStore::read, entry.elements.get()), tensors);
    }
  }
  if (!options.files->exists(draft_)) {
    fail("server {} does not see {:?}; all servers must share the folder", options.shard, draft_);
  }
  writer_.emplace(options.files->create(draft_ + "/" + receipt_.path_of(receipt_.files[0])));
  writer_->plan(std::move(tensors), work_);
}

bool Saver::advance(std::size_t bytes) {
  const bool done = work_.advance(bytes);
  writer_->sync();
  if (!done) return false;
  receipt_.files[0].bytes = writer_->bytes();
  receipt_.files[0].checksum = writer_->checksum();
  writer_.reset();
  leave_receipt(files_, draft_, receipt_);
  catalog_.forget_changes();
  return true;
}

}  // namespace gradsum::ps
