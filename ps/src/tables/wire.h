#pragma once

#include <span>

#include "core/src/memory.h"
#include "ps/src/protocol/message.h"

// A shard's end of a 16-bit wire. The stores see only float32.

namespace gradsum::ps {

/// The reply to a pull of `ids`, or of a parameter's elements from `first` on. Throws Error naming
/// a value that the wire cannot carry.
Rows narrowed(const Rows& rows, const Declaration& declaration, std::span<const std::int64_t> ids,
              std::size_t first, const BufferPool& buffers);

/// Throws Error unless the gradients are in one form, which the declaration allows.
void check_wire(const Update& update, const Declaration& declaration);

Update widened(const Update& update, const Declaration& declaration, const BufferPool& buffers);

}  // namespace gradsum::ps
