#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <span>

#include "core/src/memory.h"
#include "ps/src/protocol/message.h"

namespace gradsum::ps {

/// The workers' latest batches of one table, as BatchPart describes them. Each call gives a message
/// the kept ids and slots.
class KeptBatches {
 public:
  /// For a pull that is no refresh. `layout` is the table's.
  void keep(int worker, Pull& pull, const std::shared_ptr<const void>& layout,
            const BufferPool& buffers);
  /// For a refresh or an update. Throws Error if that has left out ids that are not here.
  void recall(int worker, const BatchPart& part, Array<std::int64_t>& ids, KeptSlots& kept,
              const BufferPool& buffers);

 private:
  /// Ids, followed in the same memory by their slots.
  struct Piece {
    Piece(std::size_t count, const BufferPool& buffers);

    std::shared_ptr<std::byte> memory;
    std::span<std::int64_t> ids;
    std::span<std::uint32_t> slots;
  };
  struct Batch {
    /// Makes its pieces one.
    const Piece& join(const BufferPool& buffers);

    std::uint64_t number = 0;
    std::size_t size = 0;
    /// As it was before the first piece was read.
    std::shared_ptr<const void> layout{};
    RecycledVector<Piece> pieces{};
  };

  Batch& place_of(int worker, std::uint64_t number) {
    return batches_[worker][number % batches_kept];
  }

  /// By worker.
  std::map<int, std::array<Batch, batches_kept>> batches_;
};

}  // namespace gradsum::ps
