#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ps/src/checkpoint/checksum.h"
#include "ps/src/checkpoint/file_system.h"
#include "ps/src/checkpoint/work.h"

// The safetensors format, for tensors that need not fit in memory.

namespace gradsum::ps {

enum class Element : std::uint8_t { int64, float32, int32 };
using Sizes = std::vector<std::uint64_t>;

struct TensorSource {
  /// How many items `copy` has, and the bytes of each.
  std::uint64_t items() const;
  std::uint64_t item_bytes() const;

  std::string name;
  Element element;
  Sizes shape;
  /// Copies out the items from `begin` to `end` of the first axis. They are asked for in order.
  std::function<void(std::size_t begin, std::size_t end, std::byte* out)> copy;
  /// The items are the elements instead.
  bool by_element = false;
};

class TensorWriter {
 public:
  explicit TensorWriter(std::unique_ptr<OutputFile> file) : file_(std::move(file)) {}

  /// Adds the writing of the whole file to `work`, which the writer must outlive.
  void plan(std::vector<TensorSource> tensors, Work& work);
  void sync() { file_->sync(); }

  std::uint64_t bytes() const { return bytes_; }
  std::uint64_t checksum() const { return checksum_.value(); }

 private:
  void append(std::span<const std::byte> bytes);

  std::unique_ptr<OutputFile> file_;
  Checksum checksum_;
  std::uint64_t bytes_ = 0;
  std::vector<std::byte> buffer_;
};

/// Throws Error naming the file if it is not as expected.
class TensorReader {
 public:
  TensorReader(FileSystem& files, const std::string& path) : TensorReader(files.open(path), path) {}
  TensorReader(std::unique_ptr<InputFile> file, std::string path);

  const std::string& path() const { return path_; }
  bool has(const std::string& name) const { return tensors_.contains(name); }
  /// The size of the first axis.
  std::uint64_t length(const std::string& name) const;
  /// Where the tensor starts in the file.
  std::uint64_t locate(const std::string& name, Element element, const Sizes& shape) const;

  /// Fills `out` from element `first` of the tensor that starts at `start`.
  template <class T>
  void read(std::uint64_t start, std::uint64_t first, std::span<T> out) const {
    file_->read(start + first * sizeof(T), std::as_writable_bytes(out));
  }

 private:
  struct Stored {
    Element element;
    Sizes shape;
    std::uint64_t start;
  };

  void read_header();
  const Stored& stored(const std::string& name) const;

  std::string path_;
  std::unique_ptr<InputFile> file_;
  std::map<std::string, Stored> tensors_;
};

}  // namespace gradsum::ps
