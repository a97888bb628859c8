#include "core/src/gpu/runtime.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>

#include <vector>
#include "core/src/gpu/staging.h"
#include "core/src/memory.h"
#include "tests/gpu/emulator/emulator.h"

namespace gradsum::emulator {
namespace {

class Gpu final : public gpu::Runtime {
 public:
  int count() override { return 1; }
  void require_kernels(int /*index*/) override {}
  std::string identity(int /*index*/) override { return "emulator"; }
  void select(int /*index*/) override {}
  Device side_stream(const Device& device, gpu::Lane lane) override {
    return Device::cuda(device.index(), &lanes_.at(static_cast<std::size_t>(lane)));
  }

  std::size_t free_bytes(int /*index*/) override {
    const std::lock_guard lock(mutex_);
    return static_cast<std::size_t>(
        std::max<std::int64_t>(memory_bytes_ - counters_.used_bytes, 0));
  }

  std::shared_ptr<std::byte> allocate(std::size_t bytes, const Device& first_user,
                                      const Device& owner) override {
    const std::lock_guard lock(mutex_);
    const std::size_t used = (bytes + 15) / 16 * 16;
    const std::size_t open = (used + page_ - 1) / page_ * page_;
    if (used > free_bytes(0)) return nullptr;
    void* mapped = mmap(nullptr, open + page_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return nullptr;
    auto* base = static_cast<std::byte*>(mapped);
    blocks_[base] = open;
    counters_.used_bytes += static_cast<std::int64_t>(used);
    enqueue(first_user, [=] { std::memset(base, 0xff, open); });
    return {base + open - used, [=, this](std::byte* /*first*/) {
              const std::lock_guard freeing(mutex_);
              counters_.used_bytes -= static_cast<std::int64_t>(used);
              enqueue(owner, [=, this] {
                munmap(base, open + page_);
                blocks_.erase(base);
              });
            }};
  }

  void release_idle(int /*index*/) override {}

  std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) override {
    std::shared_ptr<std::byte> memory = gradsum::allocate(bytes);
    std::memset(memory.get(), 0xff, bytes);
    const std::lock_guard lock(mutex_);
    std::erase_if(pinned_, [](const auto& each) { return each.first.expired(); });
    if (bytes != gpu::Staging::small_bytes && bytes != gpu::Staging::large_bytes)
      pinned_.emplace_back(memory, bytes);
    return memory;
  }

  void copy(void* to, const void* from, std::size_t bytes, const Device& device) override {
    const std::lock_guard lock(mutex_);
    if (bytes == 0) return;
    if (!holds(to)) counters_.bytes_to_host += static_cast<std::int64_t>(bytes);
    if (!holds(from)) counters_.bytes_to_gpu += static_cast<std::int64_t>(bytes);
    enqueue(device, [=] { std::memcpy(to, from, bytes); });
  }

  void copy_across(void* to, const Device& to_device, const void* from,
                   const Device& /*from_device*/, std::size_t bytes) override {
    copy(to, from, bytes, to_device);
  }

  void zero(void* memory, std::size_t bytes, const Device& device) override {
    enqueue(device, [=] { std::memset(memory, 0, bytes); });
  }

  void convert(const Tensor& source, const Tensor& destination) override {
    gpu::convert(source, destination);
  }

  std::unique_ptr<gpu::Event> record(const Device& device) override {
    const std::lock_guard lock(mutex_);
    Stream& stream = streams_[device.stream()];
    return std::make_unique<Mark>(*this, stream, stream.end());
  }

  void enqueue(const Device& device, std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    Stream& stream = streams_[device.stream()];
    stream.queue.push_back(std::move(work));
    // Freed blocks wait in the queue too, and a process may have only so many mappings.
    if (stream.queue.size() >= 10'000) with_memory([&] { stream.run_to(stream.end()); });
  }

  Counters counters() {
    const std::lock_guard lock(mutex_);
    return counters_;
  }

  void set_memory_bytes(std::int64_t bytes) {
    const std::lock_guard lock(mutex_);
    memory_bytes_ = bytes;
  }

  void spoil_host_memory() {
    const std::lock_guard lock(mutex_);
    for (const auto& [block, bytes] : pinned_) {
      if (const std::shared_ptr<std::byte> memory = block.lock())
        std::memset(memory.get(), 0xff, bytes);
    }
  }

 private:
  struct Stream {
    std::int64_t end() const { return done + std::ssize(queue); }
    void run_to(std::int64_t place) {
      for (; done < place; ++done, queue.pop_front()) queue.front()();
    }

    std::deque<std::function<void()>> queue;
    std::int64_t done = 0;
  };

  class Mark final : public gpu::Event {
   public:
    Mark(Gpu& gpu, Stream& stream, std::int64_t place)
        : gpu_(gpu), stream_(stream), place_(place) {}

    bool reached() const override {
      const std::lock_guard lock(gpu_.mutex_);
      return stream_.done >= place_;
    }
    void wait() const override {
      const std::lock_guard lock(gpu_.mutex_);
      if (reached()) return;
      ++gpu_.counters_.waits;
      gpu_.with_memory([&] { stream_.run_to(place_); });
    }
    void precede(const Device& device) const override {
      gpu_.enqueue(device, [&stream = stream_, place = place_] { stream.run_to(place); });
    }

   private:
    Gpu& gpu_;
    Stream& stream_;
    std::int64_t place_;
  };

  bool holds(const void* address) const {
    const auto next = blocks_.upper_bound(static_cast<std::byte*>(const_cast<void*>(address)));
    return next != blocks_.begin() && address < std::prev(next)->first + std::prev(next)->second;
  }

  void with_memory(const std::function<void()>& run) {
    for (const auto& [base, bytes] : blocks_) mprotect(base, bytes, PROT_READ | PROT_WRITE);
    run();
    for (const auto& [base, bytes] : blocks_) mprotect(base, bytes, PROT_NONE);
  }

  std::recursive_mutex mutex_;
  std::size_t page_ = static_cast<std::size_t>(getpagesize());
  std::int64_t memory_bytes_ = std::int64_t{64} << 30;
  std::map<std::byte*, std::size_t> blocks_;
  std::vector<std::pair<std::weak_ptr<std::byte>, std::size_t>> pinned_;
  std::map<void*, Stream> streams_;
  /// Their addresses name streams.
  std::array<char, 3> lanes_{};
  Counters counters_;
};

Gpu& the_gpu() {
  static auto& instance = *new Gpu;
  return instance;
}

}  // namespace

void enqueue(const Device& stream, std::function<void()> work) {
  the_gpu().enqueue(stream, std::move(work));
}
void spoil_host_memory() { the_gpu().spoil_host_memory(); }
Counters counters() { return the_gpu().counters(); }
void set_memory_bytes(std::int64_t bytes) { the_gpu().set_memory_bytes(bytes); }

}  // namespace gradsum::emulator

gradsum::gpu::Runtime& gradsum::gpu::runtime() { return emulator::the_gpu(); }
