#pragma once

#include <string>

#include "ps/src/checkpoint/file_system.h"
#include "ps/src/checkpoint/manifest.h"
#include "ps/src/checkpoint/work.h"

// The checks that a checkpoint passes before any row is replaced by it. `path` is its folder, and
// each throws Error naming what is wrong.

namespace gradsum::ps {

/// The file at `path` has the size that its manifest gives.
void require_size(FileSystem& files, const std::string& path, const SavedFile& file);

/// Every shard's file is listed, and the files have all rows and elements of every variable, once.
/// It reads only their headers.
void require_complete(FileSystem& files, const std::string& path, const Manifest& manifest);

/// Adds to `work` the check of one file: its size, its checksum, the shapes of its tensors, and
/// that its ids belong there. `files` and `manifest` outlive the work.
void plan_verification(FileSystem& files, const std::string& path, const Manifest& manifest,
                       const SavedFile& file, Work& work);

/// All of them, as a load makes them.
void verify(FileSystem& files, const std::string& path, const Manifest& manifest);

}  // namespace gradsum::ps
