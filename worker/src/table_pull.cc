#include "worker/src/table_pull.h"

#include <algorithm>
#include <utility>

#include "core/src/layout.h"
#include "kernels/src/cpu/rows.h"
#include "ps/src/protocol/narrow.h"
#include "worker/src/job.h"

namespace gradsum::detail {
namespace {

/// The rows of one reply: enough to hide the cost of a message, and few enough to stay in a cache.
constexpr std::size_t piece_bytes = std::size_t{512} << 10;

/// A large pull is several calls, each for one piece of every shard's ids. A shard's ids are in
/// order of first appearance, so the first pieces complete the first rows of the result: the worker
/// writes those while the shards gather and send the next.
class TablePull final : public FutureState {
 public:
  TablePull(Job& job, const RowSource& source, std::shared_ptr<LookupState> lookup)
      : FutureState(job.weak_from_this()),
        width_(source.width),
        wire_(source.wire),
        lookup_(std::move(lookup)) {
    const std::size_t row_bytes = sizeof(std::int64_t) + width_ * element_bytes(wire_);
    const std::span<const std::int64_t> distinct = lookup_->grouping.distinct();
    calls_.resize(job.embedded() ? 1
                                 : 1 + distinct.size() * row_bytes / piece_bytes / job.shards());
    for (std::size_t piece = 0; piece < calls_.size(); ++piece) {
      ps::Client::Outbox requests;
      requests.reserve(static_cast<std::size_t>(job.shards()));
      std::size_t bytes = 0;
      for (int shard = 0; shard < job.shards(); ++shard) {
        const ps::Range range = range_of(piece, shard);
        if (range.size() == 0) continue;
        const ps::Array<std::int64_t> ids(lookup_, distinct.subspan(range.begin, range.size()));
        requests.push_back(
            {.peer = shard, .body = ps::Pull{source.table, ids, source.stored_only}});
        bytes += range.size() * row_bytes;
      }
      calls_[piece] = job.node().start("pull", std::move(requests), bytes);
    }
  }

 private:
  ps::Range range_of(std::size_t piece, int shard) const {
    const ps::Range all = lookup_->range(shard);
    return {all.begin + all.size() * piece / calls_.size(),
            all.begin + all.size() * (piece + 1) / calls_.size()};
  }

  /// From the distinct rows, where the replies have them, to one row for each id.
  Tensor expand(Job& job) const {
    const std::size_t distinct = lookup_->grouping.distinct().size();
    const std::span<const std::uint32_t> inverse = lookup_->grouping.inverse();
    const std::shared_ptr<std::byte> scratch = job.buffers().allocate(distinct * sizeof(float*));
    const std::span rows(reinterpret_cast<const float**>(scratch.get()), distinct);
    Tensor out = job.allocate(join(lookup_->shape, {static_cast<std::int64_t>(width_)}));
    std::shared_ptr<std::byte> widened;
    if (wire_ != DType::float32)
      widened = job.buffers().allocate(distinct * width_ * sizeof(float));
    std::size_t written = 0;
    for (std::size_t piece = 0; piece < calls_.size(); ++piece) {
      job.complete(*calls_[piece]);
      std::size_t ready = inverse.size();
      for (int shard = 0; shard < job.shards(); ++shard) {
        const ps::Range range = range_of(piece, shard);
        const ps::Rows& reply = rows_from(*calls_[piece], shard, range.size() * width_, wire_);
        const float* values = reply.values.data();
        if (widened) {
          float* wide = reinterpret_cast<float*>(widened.get()) + range.begin * width_;
          ps::widen(reply.narrow.span(), wire_, wide);
          values = wide;
        }
        for (std::size_t i = 0; i < range.size(); ++i) rows[range.begin + i] = values + i * width_;
        if (range.end == lookup_->range(shard).end) continue;
        // The shard's next id appears first after all of its earlier ones.
        const auto next = static_cast<std::uint32_t>(range.end);
        ready =
            std::find(inverse.begin() + written, inverse.begin() + ready, next) - inverse.begin();
      }
      cpu::expand_rows(rows, inverse, written, ready, width_, out.data<float>(), &job.pool());
      written = ready;
    }
    return out;
  }

  Tensor assemble(Job& job) override {
    Tensor out = on_device_of_ids(job, *lookup_, expand(job));
    calls_.clear();
    lookup_.reset();
    return out;
  }

  std::size_t width_;
  DType wire_;
  std::shared_ptr<LookupState> lookup_;
  std::vector<std::shared_ptr<const ps::Call>> calls_;
};

}  // namespace

std::shared_ptr<FutureState> pull_rows(Job& job, const RowSource& source,
                                       std::shared_ptr<LookupState> lookup) {
  return std::make_shared<TablePull>(job, source, std::move(lookup));
}

std::vector<std::int64_t> list_ids(Job& job, std::uint32_t table) {
  const std::uint64_t failovers = job.node().failovers();
  std::vector<std::int64_t> ids;
  for (int shard = 0; shard < job.shards(); ++shard) {
    std::uint64_t from = 0;
    do {
      const auto listed = job.ask_one<ps::ListedIds>("stored_ids", shard, ps::ListIds{table, from});
      ids.insert(ids.end(), listed.ids.span().begin(), listed.ids.span().end());
      from = listed.next;
    } while (from != 0);
  }
  // A replica that has taken over keeps its rows in another order.
  if (job.node().failovers() != failovers) return list_ids(job, table);
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  return ids;
}

Tensor on_device_of_ids(const Job& job, const LookupState& lookup, Tensor rows) {
  if (!lookup.on_gpu) return rows;
  const Tensor& inverse = lookup.on_gpu->groups.inverse;
  Tensor out =
      job.allocate(join(lookup.on_gpu->shape, {rows.shape()[1]}), DType::float32, inverse.device());
  gpu::backend().gather(rows.to(inverse.device()), inverse, out, nullptr);
  return out;
}

}  // namespace gradsum::detail
