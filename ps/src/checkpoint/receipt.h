#pragma once

#include <span>
#include <string>

#include "ps/src/checkpoint/file_system.h"
#include "ps/src/checkpoint/manifest.h"

// A shard that has written its file leaves a receipt beside it: a manifest of that file alone.

namespace gradsum::ps {

std::string receipt_path(const std::string& folder, int shard);

void leave_receipt(FileSystem& files, const std::string& folder, const Manifest& part);

/// The receipts of all shards as one manifest. `folders` has the one that holds each shard's.
/// Throws Error if a receipt or a file is not whole, or if the shards have different variables.
Manifest join_receipts(FileSystem& files, std::span<const std::string> folders);

}  // namespace gradsum::ps
