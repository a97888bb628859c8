#include "ps/src/checkpoint/saver.h"

#include <algorithm>

#include "core/src/fail.h"
#include "ps/src/checkpoint/part.h"
#include "ps/src/checkpoint/receipt.h"

namespace gradsum::ps {
namespace {

/// A file that has no name, so that it goes with its process. It is made when it is first needed.
class OverflowFile final : public Stash::Overflow {
 public:
  OverflowFile(FileSystem& files, std::string path) : files_(files), path_(std::move(path)) {}

  void append(std::span<const std::byte> bytes) override {
    if (!output_) {
      output_ = files_.create(path_);
      input_ = files_.open(path_);
      files_.remove(path_);
    }
    output_->append(bytes);
  }
  void read(std::uint64_t offset, std::span<std::byte> bytes) override {
    input_->read(offset, bytes);
  }

 private:
  FileSystem& files_;
  std::string path_;
  std::unique_ptr<OutputFile> output_;
  std::unique_ptr<InputFile> input_;
};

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

Saver::Saver(const ShardOptions& options, Catalog& catalog, const WritePart& request,
             std::string draft, Manifest receipt)
    : catalog_(catalog),
      plan_(request.plan),
      files_(*options.files),
      draft_(std::move(draft)),
      receipt_(std::move(receipt)) {
  if (!files_.exists(draft_)) {
    fail("server {} does not see {:?}; all servers must share the folder", options.shard, draft_);
  }
  if (request.background) {
    stash_.emplace(catalog.budget(), std::make_unique<OverflowFile>(
                                         files_, fmt::format("{}/{}-old.safetensors", draft_,
                                                             shard_name(options.shard))));
  }
  receipt_.clock = catalog.clock();
  receipt_.files = {{receipt_.number, options.shard, options.shards}};
  std::vector<TensorSource> tensors;
  for (std::uint32_t table = 0; table < catalog.entries().size(); ++table) {
    const Catalog::Entry& entry = catalog.entries()[table];
    const auto extra = std::ranges::find(request.held_by_workers, table, &HeldByWorkers::table);
    const bool has_extra = extra != request.held_by_workers.end();
    if (is_replicated(entry.declaration) && !has_extra) continue;
    SavedVariable& saved =
        receipt_.variables.emplace_back(SavedVariable{entry.declaration, entry.optimizer_steps});
    Optimizer& optimizer = optimizer_of(saved.declaration);
    if (has_extra && extra->lr) optimizer = with_lr(optimizer, *extra->lr, "set_lr");

    const std::size_t first = tensors.size();
    const auto* parameter = std::get_if<ParameterOptions>(&entry.declaration);
    if (parameter == nullptr) {
      saved.stored_rows = static_cast<std::uint64_t>(entry.usage().rows);
      saved.waiting_ids = static_cast<std::uint64_t>(entry.usage().waiting_ids);
      add_table(entry, tensors);
    } else if (parameter->replicated) {
      saved.optimizer_steps = extra->optimizer_steps;
      add_replica(*parameter, extra->replica, tensors);
    } else {
      add_parameter(*parameter, entry.elements->range(),
                    std::bind_front(&ParameterStore::read, entry.elements.get()), tensors);
    }
    if (stash_ && (parameter != nullptr || entry.rows->on_gpu() != nullptr))
      copy_to_stash(std::span(tensors).subspan(first));
  }
  writer_.emplace(files_.create(draft_ + "/" + receipt_.path_of(receipt_.files[0])));
  writer_->plan(std::move(tensors), work_);
  if (stash_) catalog.mark_saved(plan_.link);
}

void Saver::add_table(const Catalog::Entry& entry, std::vector<TensorSource>& tensors) {
  for (const bool counts : {false, true}) {
    if (counts && entry.table()->min_count == 1) break;
    snapshots_.push_back(entry.rows->snapshot({counts, plan_.link, stash_ ? &*stash_ : nullptr}));
    add_snapshot(*entry.table(), *snapshots_.back(), counts, tensors);
  }
}

void Saver::copy_to_stash(std::span<TensorSource> tensors) {
  Stash& stash = stash_.value();
  const auto lock = stash.lock();
  std::vector<std::byte> buffer;
  for (TensorSource& tensor : tensors) {
    Stash::Log& log = stash.add_log();
    const std::size_t item_bytes = tensor.item_bytes();
    Work copying;
    copying.add(tensor.items(), item_bytes, [&](std::size_t begin, std::size_t end) {
      buffer.resize((end - begin) * item_bytes);
      tensor.copy(begin, end, buffer.data());
      log.append(buffer);
    });
    copying.finish();
    tensor.copy = [&stash, &log, item_bytes](std::size_t begin, std::size_t end, std::byte* out) {
      const auto held = stash.lock();
      log.read(begin * item_bytes, {out, (end - begin) * item_bytes});
    };
  }
}

bool Saver::advance(std::size_t bytes) {
  const bool done = work_.advance(bytes);
  TensorWriter& writer = writer_.value();
  writer.sync();
  if (!done) return false;
  receipt_.files[0].bytes = writer.bytes();
  receipt_.files[0].checksum = writer.checksum();
  stop();
  if (!stash_) catalog_.mark_saved(plan_.link);
  return true;
}

void Saver::leave_receipt() { ps::leave_receipt(files_, draft_, receipt_, plan_.id); }

void Saver::stop() {
  writer_.reset();
  if (stash_) stash_->close();
}

}  // namespace gradsum::ps
