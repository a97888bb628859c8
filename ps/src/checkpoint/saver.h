#pragma once

#include <optional>
#include <string>

#include "ps/src/checkpoint/folder.h"
#include "ps/src/checkpoint/safetensors.h"
#include "ps/src/tables/catalog.h"

namespace gradsum::ps {

/// Writes a shard's file and its receipt into a draft. The catalog must not change meanwhile.
class Saver {
 public:
  /// `receipt` has the checkpoint's number, and whatever else this shard has to say in its
  /// manifest.
  Saver(const ShardOptions& options, Catalog& catalog, WritePart request, std::string draft,
        Manifest receipt);

  /// Writes and syncs about `bytes`, and returns whether that was all.
  bool advance(std::size_t bytes);

 private:
  Catalog& catalog_;
  WritePart request_;
  FileSystem& files_;
  std::string draft_;
  Manifest receipt_;
  std::optional<TensorWriter> writer_;
  Work work_;
};

}  // namespace gradsum::ps
