#include "ps/src/disk/batch_reader.h"

#include <gradsum/core/thread_pool.h>
#include <liburing.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <vector>

#include "ps/src/disk/block_buffer.h"

namespace gradsum::ps {
namespace {

using Extents = std::span<const SpillFile::Extent>;

std::size_t longest(Extents extents) {
  return std::ranges::max(extents, {}, &SpillFile::Extent::bytes).bytes;
}

/// Each of its threads waits for one read at a time.
class ThreadReader final : public BatchReader {
 public:
  int read(int file, Extents extents, const SpillFile::Take& take) override {
    const std::size_t bytes = longest(extents);
    const std::size_t threads = std::min<std::size_t>(extents.size(), pool_.size());
    const std::span<std::byte> buffers = buffer_.first(threads * bytes);
    std::atomic<std::size_t> next = 0;
    std::atomic<int> failure = 0;
    pool_.run(static_cast<std::int64_t>(threads), [&](std::int64_t thread) {
      std::byte* own = &buffers[thread * bytes];
      for (std::size_t i = next++; i < extents.size(); i = next++) {
        const int error = read_fully(file, extents[i].offset, {own, extents[i].bytes});
        error == 0 ? take(i, own) : failure.store(error);
      }
    });
    return failure;
  }

 private:
  ThreadPool pool_{16};
  BlockBuffer buffer_;
};

/// Sends reads in waves, each into its own part of the buffer, so that the disk has the other waves
/// to work on while one is taken and sent again.
class RingReader final : public BatchReader {
 public:
  explicit RingReader(std::size_t buffer_bytes)
      : wave_bytes_(block_ceiling(buffer_bytes / waves)),
        has_ring_(io_uring_queue_init(wave_reads_max * waves, &ring_, 0) == 0) {}
  RingReader(const RingReader&) = delete;
  RingReader& operator=(const RingReader&) = delete;
  ~RingReader() override {
    if (has_ring_) io_uring_queue_exit(&ring_);
  }

  /// The feature came in Linux 5.6, with the plain read that it sends.
  bool works() const { return has_ring_ && (ring_.features & IORING_FEAT_RW_CUR_POS) != 0; }

  int read(int file, Extents extents, const SpillFile::Take& take) override {
    const std::size_t wave_bytes = std::max(wave_bytes_, longest(extents));
    std::byte* buffer = buffer_.first(waves * wave_bytes).data();
    std::array<std::size_t, waves> open{};
    std::size_t next = 0;
    std::size_t ended = 0;
    int failure = 0;
    while (ended < extents.size()) {
      for (std::size_t wave = 0; wave < waves; ++wave) {
        if (open[wave] > 0) continue;
        for (std::size_t at = 0; next < extents.size() && open[wave] < wave_reads_max &&
                                 at + extents[next].bytes <= wave_bytes;
             at += extents[next++].bytes) {
          const std::size_t number = wave * wave_reads_max + open[wave]++;
          sent_[number] = {next, buffer + wave * wave_bytes + at};
          io_uring_sqe* entry = io_uring_get_sqe(&ring_);
          io_uring_prep_read(entry, file, sent_[number].bytes,
                             static_cast<unsigned>(extents[next].bytes), extents[next].offset);
          entry->user_data = number;
        }
      }
      const auto wanted = static_cast<unsigned>((next - ended + waves - 1) / waves);
      if (const int sent = io_uring_submit_and_wait(&ring_, wanted);
          sent < 0 && sent != -EINTR && sent != -EAGAIN && sent != -EBUSY)
        return -sent;
      for (io_uring_cqe* result = nullptr; io_uring_peek_cqe(&ring_, &result) == 0; ++ended) {
        const auto [i, bytes] = sent_[result->user_data];
        // A read may also end early, or because of a signal.
        const int error = static_cast<std::size_t>(result->res) == extents[i].bytes
                              ? 0
                              : read_fully(file, extents[i].offset, {bytes, extents[i].bytes});
        error == 0 ? take(i, bytes) : void(failure = error);
        --open[result->user_data / wave_reads_max];
        io_uring_cqe_seen(&ring_, result);
      }
    }
    return failure;
  }

 private:
  static constexpr std::size_t waves = 4;
  static constexpr std::size_t wave_reads_max = 64;

  struct Sent {
    std::size_t extent;
    std::byte* bytes;
  };

  std::size_t wave_bytes_;
  BlockBuffer buffer_;
  std::array<Sent, waves * wave_reads_max> sent_{};
  io_uring ring_{};
  bool has_ring_;
};

}  // namespace

int read_fully(int file, std::uint64_t offset, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(::pread(file, bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (count <= 0) return count == 0 ? ENODATA : errno;
    offset += count;
    bytes = bytes.subspan(count);
  }
  return 0;
}

std::unique_ptr<BatchReader> make_batch_reader(std::size_t buffer_bytes) {
  if (auto ring = std::make_unique<RingReader>(buffer_bytes); ring->works()) return ring;
  return std::make_unique<ThreadReader>();
}

}  // namespace gradsum::ps
