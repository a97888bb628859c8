#include "worker/src/table_assign.h"

#include <algorithm>
#include <utility>

#include "worker/src/job.h"

namespace gradsum::detail {
namespace {

void release(Job& job, const char* operation, std::uint64_t ticket) {
  job.complete(*job.node().start(operation, job.to_all_shards(ps::Release{ticket}), 0));
}

/// Calls `send` with each shard's part of one piece after another, so that no message grows with
/// the table, and with whether the piece is the last.
template <class Send>
void for_each_piece(const Job& job, const RowsView& rows, std::size_t piece, std::size_t width,
                    const Send& send) {
  std::vector<ps::Update> dealt(static_cast<std::size_t>(job.shards()));
  for (std::size_t first = 0; first < rows.ids.size(); first += piece) {
    const std::size_t count = std::min(piece, rows.ids.size() - first);
    deal_rows({rows.ids.subspan(first, count), rows.values.subspan(first * width, count * width)},
              width, job.buffers(), dealt);
    send(dealt, first + count == rows.ids.size());
  }
}

}  // namespace

void reserve(Job& job, const char* operation, std::uint64_t ticket, ps::Client::Outbox requests,
             std::size_t bytes) {
  try {
    job.complete(*job.node().start(operation, std::move(requests), bytes));
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::refused) release(job, operation, ticket);
    throw;
  }
}

void assign_rows(Job& job, std::uint32_t table, const RowsView& rows, std::size_t width) {
  const std::size_t piece =
      (std::size_t{16} << 20) / (sizeof(std::int64_t) + width * sizeof(float));
  const std::uint64_t ticket = job.new_ticket();
  for_each_piece(job, rows, piece, 0, [&](std::span<const ps::Update> dealt, bool /*last*/) {
    ps::Client::Outbox requests;
    for (int shard = 0; shard < job.shards(); ++shard) {
      requests.push_back(
          {.peer = shard,
           .body = ps::Reserve{table, ps::Reserve::for_assign, dealt[shard].ids, ticket}});
    }
    reserve(job, "assign", ticket, std::move(requests), 0);
  });
  try {
    for_each_piece(job, rows, piece, width, [&](std::span<const ps::Update> dealt, bool last) {
      ps::Client::Outbox requests;
      for (int shard = 0; shard < job.shards(); ++shard) {
        // Even with no rows, so that all shards know that the table has changed.
        requests.push_back(
            {.peer = shard,
             .body = ps::Assign{table, dealt[shard].ids, dealt[shard].gradients, last}});
      }
      job.complete(*job.node().start("assign", std::move(requests), 0));
    });
    release(job, "assign", ticket);
  } catch (const std::exception& error) {
    // Some rows are overwritten and some are not.
    job.node().fail(error.what());
  }
}

}  // namespace gradsum::detail
