#include "ps/src/checkpoint/read_cache.h"

#include <algorithm>
#include <utility>

namespace gradsum::ps {
namespace {

constexpr std::size_t cached_block_bytes = std::size_t{256} << 10;

}  // namespace

class ReadCache::File final : public InputFile {
 public:
  File(ReadCache& cache, std::unique_ptr<InputFile> file, std::string path)
      : cache_(cache), file_(std::move(file)), path_(std::move(path)) {}

  std::uint64_t size() const override { return size_; }
  std::uint64_t version() const override { return version_; }

  void read(std::uint64_t offset, std::span<std::byte> bytes) const override {
    if (offset + bytes.size() > size_) return file_->read(offset, bytes);
    for (std::size_t count = 0; !bytes.empty(); offset += count, bytes = bytes.subspan(count)) {
      const std::uint64_t start = offset - offset % cached_block_bytes;
      const std::shared_ptr<Block> block = cache_.block({path_, version_, start});
      if (const std::lock_guard lock(block->reading); block->bytes.empty()) {
        std::vector<std::byte> fresh(std::min<std::uint64_t>(cached_block_bytes, size_ - start));
        file_->read(start, fresh);
        block->bytes = std::move(fresh);
      }
      count = std::min<std::size_t>(bytes.size(), start + cached_block_bytes - offset);
      std::copy_n(&block->bytes[offset - start], count, bytes.begin());
    }
  }

 private:
  ReadCache& cache_;
  std::unique_ptr<InputFile> file_;
  std::string path_;
  std::uint64_t size_ = file_->size();
  std::uint64_t version_ = file_->version();
};

std::shared_ptr<void> ReadCache::hold() {
  const std::lock_guard lock(mutex_);
  ++holders_;
  return {this, [this](void* /*same*/) {
            const std::lock_guard again(mutex_);
            if (--holders_ > 0) return;
            blocks_.clear();
            order_.clear();
          }};
}

std::unique_ptr<InputFile> ReadCache::share(std::unique_ptr<InputFile> file,
                                            const std::string& path) {
  return std::make_unique<File>(*this, std::move(file), path);
}

std::shared_ptr<ReadCache::Block> ReadCache::block(const Key& key) {
  const std::lock_guard lock(mutex_);
  if (const auto found = blocks_.find(key); found != blocks_.end()) return found->second;
  if (order_.size() > bytes_max_ / cached_block_bytes) {
    blocks_.erase(order_.front());
    order_.pop_front();
  }
  return blocks_[order_.emplace_back(key)] = std::make_shared<Block>();
}

}  // namespace gradsum::ps
