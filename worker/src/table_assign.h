#pragma once

#include <cstdint>

#include "ps/src/client/client.h"
#include "worker/src/row_list.h"

namespace gradsum::detail {

class Job;

/// Overwrites rows on the shards. If one has no room, it throws Error and none has changed.
/// `with_state` is as in ps::Assign.
void assign_rows(Job& job, std::uint32_t table, const RowsView& rows, std::size_t width,
                 bool with_state);

/// Fills `out` with what ps::StoredRows has for each id, and returns the optimizer's t.
std::int64_t read_rows(Job& job, std::uint32_t table, std::span<const std::int64_t> ids,
                       std::size_t width, float* out);

/// If a shard refuses, it throws Error and none has changed.
void redefine_table(Job& job, ps::Redefine change);

/// Sends Reserve requests that carry `ticket`. If a shard refuses, all give back what they hold
/// for that ticket, and it throws Error.
void reserve(Job& job, const char* operation, std::uint64_t ticket, ps::Client::Outbox requests,
             std::size_t bytes);

/// `ids` are distinct.
void erase_rows(Job& job, std::uint32_t table, std::span<const std::int64_t> ids);

}  // namespace gradsum::detail
