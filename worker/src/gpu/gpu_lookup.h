#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/src/gpu/readback.h"
#include "kernels/src/gpu/batch.h"

namespace gradsum::detail {

/// A batch of ids that is deduplicated on a GPU. Making it waits for nothing, and the calls that
/// say so wait until it is made.
class GpuLookup {
 public:
  /// `ids` is contiguous int64 on that GPU, and came from `origin`. `rows` is their table's height.
  GpuLookup(const Tensor& ids, const Device& origin, std::optional<std::int64_t> rows, int shards);

  const Device& stream() const { return batch_.facts.device(); }
  /// Where the caller has its ids, and so wants its rows.
  const Device& origin() const { return origin_; }
  const Shape& shape() const { return shape_; }
  const gpu::Batch& batch() const { return batch_; }
  const std::shared_ptr<const gpu::Readback>& facts() const { return facts_; }

  /// The distinct ids, with room for more unless their number is known by now.
  gpu::Ids distinct() const;
  /// Waits. Where each shard's distinct ids start, and where the last one's end.
  std::span<const std::int64_t> offsets() const { return facts_->get().subspan(1); }
  /// Waits.
  std::int64_t count() const { return offsets().back(); }
  /// The lower of `rows` and the height that it was made for.
  std::optional<std::int64_t> limit_for(std::optional<std::int64_t> rows) const;
  /// Waits. Throws Error, starting with `title`, if some id is outside that limit.
  void require_below(std::optional<std::int64_t> rows, const std::string& title) const;

  /// The ids as they were given, on its stream.
  Tensor ids() const;
  /// From a row for each distinct id to one for each id, at the origin or else in `out`.
  Tensor expand(const Tensor& rows, const Tensor& out = {}) const;
  /// The reverse, on its stream. It waits.
  Tensor first_of_each(const Tensor& rows) const;

 private:
  Shape shape_;
  Device origin_;
  std::optional<std::int64_t> rows_;
  gpu::Batch batch_;
  std::shared_ptr<const gpu::Readback> facts_;
};

/// What GpuLookup::require_below does with the facts and the limit.
void require_ids_in(std::span<const std::int64_t> facts, std::optional<std::int64_t> limit,
                    const std::string& title);

}  // namespace gradsum::detail
