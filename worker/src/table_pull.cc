#include "worker/src/table_pull.h"

#include <algorithm>
#include <utility>

#include "core/src/gpu/transfer.h"
#include "core/src/layout.h"
#include "kernels/src/cpu/rows.h"
#include "worker/src/job.h"
#include "worker/src/row_list.h"

namespace gradsum::detail {
namespace {

/// A shard's ids are in order of first appearance, so the first pieces complete the first rows of
/// the result.
class TablePull final : public FutureState {
 public:
  TablePull(Job& job, PullCalls calls)
      : FutureState(job.weak_from_this()), calls_(std::move(calls)) {}

 private:
  /// From the distinct rows, where the replies have them, to one row for each id.
  static Tensor expand_pieces(Job& job, PullCalls& calls) {
    const LookupState& lookup = *calls.rows().lookup();
    const std::size_t width = calls.rows().source().width;
    const std::span<const std::uint32_t> inverse = lookup.grouping.inverse();
    Tensor out = job.allocate(join(lookup.shape, {static_cast<std::int64_t>(width)}));
    std::size_t written = 0;
    for (std::size_t piece = 0; piece < calls.pieces(); ++piece) {
      calls.finish(job, piece);
      std::size_t ready = inverse.size();
      for (int shard = 0; shard < job.shards(); ++shard) {
        const std::size_t end = calls.range_of(piece, shard).end;
        if (end == lookup.range(shard).end) continue;
        // The shard's next id appears first after all of its earlier ones.
        const auto next = static_cast<std::uint32_t>(end);
        ready =
            std::find(inverse.begin() + written, inverse.begin() + ready, next) - inverse.begin();
      }
      cpu::expand_rows(calls.rows().rows(), inverse, written, ready, width, out.data<float>(),
                       &job.pool());
      written = ready;
    }
    return out;
  }

  Tensor expand_on_gpu(Job& job, const Tensor& out) {
    for (std::size_t piece = 0; piece < calls_.pieces(); ++piece) calls_.finish(job, piece);
    const DistinctRows& rows = calls_.rows();
    return expand(job, *rows.lookup(), rows.rows(), rows.source().width, out);
  }

  Tensor assemble(Job& job, const Tensor& out) override {
    Tensor result =
        calls_.rows().lookup()->on_gpu ? expand_on_gpu(job, out) : expand_pieces(job, calls_);
    calls_ = {};
    return result;
  }

  PullCalls calls_;
};

}  // namespace

template <class Count, class Request>
void PullCalls::send(Job& job, const RowSource& source, const Count& count,
                     const Request& request) {
  shards_ = job.shards();
  const std::size_t earlier = ids_sent_;
  ps::Client::Outbox requests;
  requests.reserve(static_cast<std::size_t>(shards_));
  for (int shard = 0; shard < shards_; ++shard) {
    const ps::Range range = {before(pieces(), shard), before(pieces(), shard) + count(shard)};
    if (range.size() > 0) requests.push_back({.peer = shard, .body = request(shard, range)});
    ends_.push_back(range.end);
    ids_sent_ += range.size();
  }
  calls_.push_back(job.node().start(
      "pull", std::move(requests),
      source.ahead ? std::nullopt : std::optional((ids_sent_ - earlier) * source.id_bytes())));
}

void PullCalls::send_first(Job& job, const RowSource& source,
                           std::span<const std::int64_t> distinct) {
  const std::size_t piece_ids =
      std::max<std::size_t>(piece_bytes / source.id_bytes(), 1) * job.shards();
  while (distinct.size() - ids_sent_ >= piece_ids) {
    const std::span<const std::int64_t> found = distinct.subspan(ids_sent_, piece_ids);
    thread_local ps::Partition partition;
    partition.build(found, job.shards());
    const ps::Array<std::int64_t> ids = placed(found, 1, partition.places, job.buffers());
    const std::vector<std::size_t>& offsets = partition.offsets;
    send(
        job, source, [&](int shard) { return offsets[shard + 1] - offsets[shard]; },
        [&](int shard, ps::Range range) {
          return source.request(range.begin, ids.part(offsets[shard], offsets[shard + 1]));
        });
  }
}

void PullCalls::send_rest(Job& job, DistinctRows rows) {
  const DistinctRows& all = rows_.emplace(std::move(rows));
  const LookupState& lookup = *all.lookup();
  const std::size_t bytes = (all.rows().size() - ids_sent_) * all.source().id_bytes();
  for (std::size_t left = job.embedded() ? 1 : 1 + bytes / piece_bytes / job.shards(); left > 0;
       --left) {
    send(
        job, all.source(),
        [&](int shard) { return (lookup.range(shard).size() - before(pieces(), shard)) / left; },
        [&](int shard, ps::Range range) {
          const std::size_t first = lookup.range(shard).begin;
          return all.request(shard, {first + range.begin, first + range.end});
        });
  }
}

ps::Range PullCalls::range_of(std::size_t piece, int shard) const {
  const std::size_t first = rows_.value().lookup()->range(shard).begin;
  return {first + before(piece, shard), first + before(piece + 1, shard)};
}

void PullCalls::finish(const Job& job, std::size_t piece) {
  job.complete(*calls_[piece]);
  for (int shard = 0; shard < job.shards(); ++shard) {
    const ps::Range range = range_of(piece, shard);
    if (range.size() > 0)
      rows().take(job, shard, range, answer_of<ps::Rows>(*calls_[piece], shard));
  }
}

std::shared_ptr<FutureState> pull_rows(Job& job, DistinctRows rows, PullCalls calls) {
  calls.send_rest(job, std::move(rows));
  return make_recycled<TablePull>(job, std::move(calls));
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

Tensor expand(Job& job, const LookupState& lookup, std::span<const float* const> rows,
              std::size_t width, const Tensor& out) {
  if (const GpuLookup* on_gpu = lookup.on_gpu.get()) {
    const auto row = [&](std::size_t i) { return rows[i]; };
    return on_gpu->expand(gpu::upload_rows(rows.size(), width, row, on_gpu->stream()), out);
  }
  const std::span<const std::uint32_t> inverse = lookup.grouping.inverse();
  Tensor result = job.allocate(join(lookup.shape, {static_cast<std::int64_t>(width)}));
  cpu::expand_rows(rows, inverse, 0, inverse.size(), width, result.data<float>(), &job.pool());
  return result;
}

}  // namespace gradsum::detail
