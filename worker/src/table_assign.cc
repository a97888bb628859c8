#include "worker/src/table_assign.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "worker/src/job.h"

namespace gradsum::detail {
namespace {

/// How many rows of `width` floats go in one call.
std::size_t rows_in_piece(std::size_t width) {
  return (std::size_t{16} << 20) / (sizeof(std::int64_t) + width * sizeof(float));
}

/// Calls `send` with each shard's part of one piece after another, so that no message grows with
/// the table, and with whether the piece is the last.
template <class Send>
void for_each_piece(const Job& job, const RowsView& rows, std::size_t piece, std::size_t width,
                    const Send& send) {
  ps::Updates dealt(static_cast<std::size_t>(job.shards()));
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
    job.ask(operation, std::move(requests), bytes);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::refused) job.ask_all(operation, ps::Release{ticket});
    throw;
  }
}

void assign_rows(Job& job, std::uint32_t table, const RowsView& rows, std::size_t width,
                 bool with_state) {
  const std::size_t piece = rows_in_piece(width);
  const std::uint64_t ticket = job.new_ticket();
  for_each_piece(job, rows, piece, 0, [&](std::span<const ps::Update> dealt, bool /*last*/) {
    const auto room = [&](int shard) {
      return ps::Reserve{table, ps::Reserve::for_assign, dealt[shard].ids, ticket};
    };
    reserve(job, "assign", ticket, job.to_each_shard(room), 0);
  });
  try {
    for_each_piece(job, rows, piece, width, [&](std::span<const ps::Update> dealt, bool last) {
      // Even with no rows, so that all shards know that the table has changed.
      job.ask("assign", job.to_each_shard([&](int shard) {
        return ps::Assign{table, dealt[shard].ids, dealt[shard].gradients, last, with_state};
      }));
    });
    job.ask_all("assign", ps::Release{ticket});
  } catch (const std::exception& error) {
    // Some rows are overwritten and some are not.
    job.node().fail(error.what());
  }
}

void erase_rows(Job& job, std::uint32_t table, std::span<const std::int64_t> ids) {
  try {
    for_each_piece(job, {ids}, rows_in_piece(0), 0,
                   [&](std::span<const ps::Update> dealt, bool last) {
                     // To every shard, since the first decides whether the next save is a full one.
                     job.ask("erase", job.to_each_shard([&](int shard) {
                       return ps::Erase{table, dealt[shard].ids, last};
                     }));
                   });
  } catch (const std::exception& error) {
    // Some rows are gone and some are not.
    job.node().fail(error.what());
  }
}

std::int64_t read_rows(Job& job, std::uint32_t table, std::span<const std::int64_t> ids,
                       std::size_t width, float* out) {
  ps::Partition partition;
  std::int64_t optimizer_steps = 0;
  do {
    const std::span<const std::int64_t> piece =
        ids.first(std::min(ids.size(), rows_in_piece(width)));
    ids = ids.subspan(piece.size());
    partition.build(piece, job.shards());
    std::vector<std::int64_t> dealt(piece.size());
    std::vector<std::size_t> origins(piece.size());
    for (std::size_t i = 0; i < piece.size(); ++i) {
      const std::size_t place = job.shards() > 1 ? partition.places[i] : i;
      dealt[place] = piece[i];
      origins[place] = i;
    }
    const ps::Array<std::int64_t> all(std::move(dealt));
    const auto call = job.ask("read", job.to_each_shard([&](int shard) {
      return ps::ReadRows{table, all.part(partition.offsets[shard], partition.offsets[shard + 1])};
    }));
    for (int shard = 0; shard < job.shards(); ++shard) {
      const ps::Range range = {partition.offsets[shard], partition.offsets[shard + 1]};
      const auto* stored = std::get_if<ps::StoredRows>(&call->replies[shard]);
      if (stored == nullptr || stored->rows.size() != range.size() * width)
        fail("read: expected {} rows of {} values from server {}", range.size(), width, shard);
      for (std::size_t i = 0; i < range.size(); ++i)
        std::copy_n(stored->rows.data() + i * width, width, out + origins[range.begin + i] * width);
      optimizer_steps = stored->optimizer_steps;
    }
    out += piece.size() * width;
  } while (!ids.empty());
  return optimizer_steps;
}

void redefine_table(Job& job, ps::Redefine change) {
  change.trial = true;
  job.ask_all("optimizer", change);
  change.trial = false;
  try {
    job.ask_all("optimizer", change);
  } catch (const std::exception& error) {
    // Some shards have the new optimizer and some do not.
    job.node().fail(error.what());
  }
}

}  // namespace gradsum::detail
