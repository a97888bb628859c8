#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "ps/src/checkpoint/file_system.h"

namespace gradsum::ps {

/// A checkpoint from another number of shards has each shard's rows all over its files. The shards
/// of one server go through those in step, slice by slice, so this keeps the latest blocks that any
/// has read, and the server reads each once. For any thread.
class ReadCache {
 public:
  explicit ReadCache(std::size_t bytes_max) : bytes_max_(bytes_max) {}

  /// Blocks are kept only while some result of this is held.
  std::shared_ptr<void> hold();
  /// Reads `file` through the cache, which outlives the result.
  std::unique_ptr<InputFile> share(std::unique_ptr<InputFile> file, const std::string& path);

 private:
  class File;
  struct Block {
    std::mutex reading;
    /// Empty until it has been read.
    std::vector<std::byte> bytes;
  };
  /// A file's path and version, and where the block starts.
  using Key = std::tuple<std::string, std::uint64_t, std::uint64_t>;

  std::shared_ptr<Block> block(const Key& key);

  std::size_t bytes_max_;
  std::mutex mutex_;
  int holders_ = 0;
  std::map<Key, std::shared_ptr<Block>> blocks_;
  /// Oldest first.
  std::deque<Key> order_;
};

}  // namespace gradsum::ps
