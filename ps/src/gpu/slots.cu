#include "ps/src/gpu/slots.h"

#include <gpu_launch.h>

#include <bit>

#include "core/src/layout.h"
#include "kernels/src/gpu/elements.h"

namespace gradsum::ps {

using gpu::launch;
using gpu::pointer_to;

Tensor lengthened(const Tensor& flat, std::int64_t size) {
  Tensor longer = Tensor::zeros({size}, flat.dtype(), flat.device());
  longer.slice(0, 0, flat.size()).copy_from(flat);
  return longer;
}

Slots::Slots(const Device& home)
    : home_(home),
      buckets_(Tensor::zeros({1}, DType::int32, home)),
      ids_(Tensor::empty({0}, DType::int64, home)),
      stamps_(Tensor::empty({0}, DType::int32, home)),
      flags_(stamps_),
      vacant_(stamps_),
      totals_(Tensor::zeros({4}, DType::int64, home)) {}

SlotView Slots::view() const {
  return {pointer_to<std::int32_t>(buckets_), static_cast<std::uint64_t>(buckets_.size() - 1),
          pointer_to<std::int64_t>(ids_),     pointer_to<std::uint32_t>(stamps_),
          pointer_to<std::int32_t>(flags_),   pointer_to<std::int32_t>(vacant_),
          pointer_to<SlotTotals>(totals_)};
}

std::int64_t Slots::bytes() const {
  return static_cast<std::int64_t>(size_bytes(buckets_) + size_bytes(ids_) + size_bytes(stamps_) +
                                   size_bytes(flags_) + size_bytes(vacant_));
}

const SlotTotals& Slots::totals(bool wait) {
  if (coming_ && (wait || coming_->ready())) {
    const std::span<const std::int64_t> numbers = coming_->get();
    known_ = {numbers[0], numbers[1], numbers[2], numbers[3]};
    coming_.reset();
  }
  return known_;
}

void Slots::note_change(const Device& stream, std::int64_t inserted) {
  totals(false);
  known_.live += inserted;
  known_.filled += inserted;
  coming_.emplace(Tensor::borrow(totals_.address(), {4}, DType::int64, {.device = stream}));
}

// There are two buckets or more for each slot, so only erased ones can clog it.
bool Slots::is_clogged(std::int64_t more) const {
  return known_.filled + more > buckets_.size() / 4 * 3;
}

void Slots::rebuild(std::int64_t size) {
  const std::int64_t before = ids_.size();
  if (size > before) {
    for (Tensor* each : {&ids_, &stamps_, &flags_, &vacant_}) *each = lengthened(*each, size);
  }
  const std::uint64_t buckets = std::bit_ceil(static_cast<std::uint64_t>(2 * ids_.size() + 2));
  buckets_ = {};
  buckets_ = Tensor::zeros({static_cast<std::int64_t>(buckets)}, DType::int32, home_);
  const SlotView slots = view();
  launch(home_, 1, [=] GRADSUM_KERNEL(std::int64_t /*index*/) { slots.totals->filled = 0; });
  launch(home_, ids_.size(), [=] GRADSUM_KERNEL(std::int64_t index) {
    const auto slot = static_cast<std::int32_t>(index);
    if (index >= before) slots.vacant[slot] = slot;
    if (slots.flags[slot] != 0) slots.file(slot);
  });
  note_change(home_, 0);
  known_.filled = known_.live;
}

void Slots::renew() {
  for (Tensor* each : {&buckets_, &ids_, &stamps_, &flags_, &vacant_}) *each = each->clone();
}

// A lifetime is below 2^31, so the low halves of the steps give their difference.
void Slots::expire(std::uint64_t clock, std::int64_t lifetime) {
  const SlotView slots = view();
  launch(home_, size(), [=] GRADSUM_KERNEL(std::int64_t slot) {
    if (slots.flags[slot] == 0) return;
    const std::uint32_t age = static_cast<std::uint32_t>(clock) - slots.stamps[slot];
    if (static_cast<std::int32_t>(age) < lifetime) return;
    slots.erase(static_cast<std::int32_t>(slot));
    gpu::fetch_add(&slots.totals->expired, 1);
  });
  note_change(home_, 0);
}

void Slots::erase(const Tensor& ids) {
  const SlotView slots = view();
  const auto* wanted = pointer_to<std::int64_t>(ids);
  launch(home_, ids.size(), [=] GRADSUM_KERNEL(std::int64_t i) {
    if (const std::int32_t slot = slots.find(wanted[i]); slot != SlotView::none) slots.erase(slot);
  });
  note_change(home_, 0);
}

void Slots::mark_saved(std::int32_t link) {
  auto* flags = pointer_to<std::int32_t>(flags_);
  launch(home_, size(), [=] GRADSUM_KERNEL(std::int64_t slot) {
    if (flags[slot] > link) flags[slot] = link + 1;
  });
}

std::int64_t Slots::count_in(std::int32_t link) const {
  const Tensor total = Tensor::zeros({1}, DType::int64, home_);
  auto* count = pointer_to<std::int64_t>(total);
  const auto* flags = pointer_to<std::int32_t>(flags_);
  launch(home_, size(), [=] GRADSUM_KERNEL(std::int64_t slot) {
    if (flags[slot] > link) gpu::fetch_add(count, 1);
  });
  return total.to_vector<std::int64_t>().front();
}

}  // namespace gradsum::ps
