#pragma once

#include <span>
#include <string>

#include "ps/src/checkpoint/file_system.h"
#include "ps/src/checkpoint/manifest.h"

// A shard that has written its file leaves a receipt beside it: a manifest of that file alone.
// Its name has the save's id, so that a replica that was voted out cannot add to a later save.

namespace gradsum::ps {

std::string receipt_name(int shard, std::uint64_t id);

/// It is whole when it appears.
void leave_receipt(FileSystem& files, const std::string& folder, const Manifest& part,
                   std::uint64_t id);

/// The receipts of all shards as one manifest. `folders` has the one that holds each shard's.
/// Throws Error if a receipt or a file is not whole, or if the shards differ in their variables or
/// in the `revision` that they give.
Manifest join_receipts(FileSystem& files, std::span<const std::string> folders,
                       std::uint64_t id = 0);

}  // namespace gradsum::ps
