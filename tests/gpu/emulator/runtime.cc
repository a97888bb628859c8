#include "core/src/gpu/runtime.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "core/src/fail.h"
#include "core/src/memory.h"
#include "tests/gpu/emulator/emulator.h"

namespace gradsum::emulator {
namespace {

/// All streams are one queue.
class Gpu final : public gpu::Runtime {
 public:
  int count() override { return 1; }
  std::string identity(int /*index*/) override { return "emulator"; }
  void select(int /*index*/) override {}
  Device side_stream(const Device& device) override { return Device::cuda(device.index(), this); }

  std::shared_ptr<std::byte> allocate(std::size_t bytes, const Device& /*first_user*/,
                                      const Device& /*owner*/) override {
    const std::lock_guard lock(mutex_);
    const std::size_t used = (bytes + 15) / 16 * 16;
    const std::size_t open = (used + page_ - 1) / page_ * page_;
    void* mapped = mmap(nullptr, open + page_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) fail("cuda: allocating {} bytes: out of memory", bytes);
    auto* base = static_cast<std::byte*>(mapped);
    blocks_[base] = open;
    enqueue([=] { std::memset(base, 0xff, open); });
    return {base + open - used, [this, base, open](std::byte* /*first*/) {
              enqueue([this, base, open] {
                munmap(base, open + page_);
                blocks_.erase(base);
              });
            }};
  }

  std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) override {
    return gradsum::allocate(bytes);
  }

  void copy(void* to, const void* from, std::size_t bytes, const Device& /*device*/) override {
    const std::lock_guard lock(mutex_);
    if (!holds(to)) counters_.bytes_to_host += static_cast<std::int64_t>(bytes);
    if (!holds(from)) counters_.bytes_to_gpu += static_cast<std::int64_t>(bytes);
    enqueue([=] { std::memcpy(to, from, bytes); });
  }

  void copy_across(void* to, const Device& to_device, const void* from,
                   const Device& /*from_device*/, std::size_t bytes) override {
    copy(to, from, bytes, to_device);
  }

  void zero(void* memory, std::size_t bytes, const Device& /*device*/) override {
    enqueue([=] { std::memset(memory, 0, bytes); });
  }

  void convert(const Tensor& source, const Tensor& destination) override {
    gpu::convert(source, destination);
  }

  std::unique_ptr<gpu::Event> record(const Device& /*device*/) override {
    const std::lock_guard lock(mutex_);
    return std::make_unique<Mark>(*this, drains_ + (queue_.empty() ? 0 : 1));
  }

  void enqueue(std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(work));
    // Freed blocks wait in the queue too, and a process may have only so many mappings.
    if (queue_.size() >= 10'000) drain();
  }

  Counters counters() {
    const std::lock_guard lock(mutex_);
    return counters_;
  }

 private:
  class Mark final : public gpu::Event {
   public:
    Mark(Gpu& gpu, std::int64_t drain) : gpu_(gpu), drain_(drain) {}

    bool reached() const override {
      const std::lock_guard lock(gpu_.mutex_);
      return gpu_.drains_ >= drain_;
    }
    void wait() const override {
      const std::lock_guard lock(gpu_.mutex_);
      if (reached()) return;
      ++gpu_.counters_.waits;
      gpu_.drain();
    }
    void precede(const Device& /*device*/) const override {}

   private:
    Gpu& gpu_;
    std::int64_t drain_;
  };

  bool holds(const void* address) const {
    const auto next = blocks_.upper_bound(static_cast<std::byte*>(const_cast<void*>(address)));
    return next != blocks_.begin() && address < std::prev(next)->first + std::prev(next)->second;
  }

  void drain() {
    for (const auto& [base, bytes] : blocks_) mprotect(base, bytes, PROT_READ | PROT_WRITE);
    for (const std::function<void()>& work : queue_) work();
    queue_.clear();
    for (const auto& [base, bytes] : blocks_) mprotect(base, bytes, PROT_NONE);
    ++drains_;
  }

  std::recursive_mutex mutex_;
  std::size_t page_ = static_cast<std::size_t>(getpagesize());
  std::map<std::byte*, std::size_t> blocks_;
  std::vector<std::function<void()>> queue_;
  std::int64_t drains_ = 0;
  Counters counters_;
};

Gpu& the_gpu() {
  static auto& instance = *new Gpu;
  return instance;
}

}  // namespace

void enqueue(std::function<void()> work) { the_gpu().enqueue(std::move(work)); }
Counters counters() { return the_gpu().counters(); }

}  // namespace gradsum::emulator

gradsum::gpu::Runtime& gradsum::gpu::runtime() { return emulator::the_gpu(); }
