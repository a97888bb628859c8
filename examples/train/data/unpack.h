#pragma once

#include <memory>

#include "examples/train/data/source.h"

namespace gradsum::train {

/// Turns compressed files into text that can be read from any offset. All share one temporary file,
/// which lasts as long as any of their sources.
class Unpacker {
 public:
  /// The text in a gzip or zstd file, or else `source` itself. Throws Error if the file is damaged,
  /// or is of a known kind that holds no text.
  Source unpack(const Source& source);

 private:
  std::shared_ptr<const File> file_;
  std::int64_t size_ = 0;
};

}  // namespace gradsum::train
