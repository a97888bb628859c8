#include "ps/src/tables/kept_batches.h"

#include <algorithm>

#include "core/src/fail.h"

namespace gradsum::ps {

KeptBatches::Piece::Piece(std::size_t count, const BufferPool& buffers)
    : memory(buffers.allocate(count * (sizeof(std::int64_t) + sizeof(std::uint32_t)))),
      ids(reinterpret_cast<std::int64_t*>(memory.get()), count),
      slots(reinterpret_cast<std::uint32_t*>(ids.data() + count), count) {}

const KeptBatches::Piece& KeptBatches::Batch::join(const BufferPool& buffers) {
  if (pieces.size() == 1) return pieces.front();
  const Piece whole(size, buffers);
  std::size_t first = 0;
  for (const Piece& piece : pieces) {
    std::ranges::copy(piece.ids, whole.ids.data() + first);
    std::ranges::copy(piece.slots, whole.slots.data() + first);
    first += piece.ids.size();
  }
  pieces = {whole};
  return pieces.front();
}

void KeptBatches::keep(int worker, Pull& pull, const std::shared_ptr<const void>& layout,
                       const BufferPool& buffers) {
  const BatchPart& part = pull.batch;
  Batch& batch = place_of(worker, part.number);
  if (part.first == 0 && part.number >= batch.number) batch = {part.number, 0, layout};
  // Its earlier parts may have gone to the other replica, and this one may come a second time.
  if (batch.number != part.number || batch.size != part.first || pull.ids.size() == 0) return;
  if (batch.size + pull.ids.size() > batch_ids_max) {
    batch = {part.number};
    return;
  }
  const Piece& piece = batch.pieces.emplace_back(pull.ids.size(), buffers);
  batch.size += pull.ids.size();
  std::ranges::copy(pull.ids.span(), piece.ids.begin());
  std::ranges::fill(piece.slots, 0);
  pull.ids = {piece.memory, piece.ids};
  pull.kept = {piece.slots, layout};
}

void KeptBatches::recall(int worker, const BatchPart& part, Array<std::int64_t>& ids,
                         KeptSlots& kept, const BufferPool& buffers) {
  Batch& batch = place_of(worker, part.number);
  if (batch.number != part.number || std::size_t{part.first} + part.count > batch.size) {
    if (ids.size() == 0) fail("shard: the ids of batch {} are not kept", part.number);
    return;
  }
  const Piece& whole = batch.join(buffers);
  const std::span<const std::int64_t> own = whole.ids.subspan(part.first, part.count);
  if (ids.size() != 0 && !std::ranges::equal(ids.span(), own)) return;
  ids = {whole.memory, own};
  kept = {whole.slots.subspan(part.first, part.count), batch.layout};
}

}  // namespace gradsum::ps
