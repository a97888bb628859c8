#include "ps/src/sharing/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <cerrno>
#include <system_error>

#include <algorithm>

#include "core/src/fail.h"

namespace gradsum::ps {
namespace {

/// A reader must not meet the end of the file, which would kill it.
constexpr int fixed_size = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

void require_success(bool succeeded, const char* function) {
  if (!succeeded) fail("{}: {}", function, std::generic_category().message(errno));
}

rlim_t limit_of(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

std::shared_ptr<std::byte> map_segment(int descriptor, int protection) {
  if (limit_of(RLIMIT_AS) != RLIM_INFINITY) fail("the address space is limited, as by ulimit -v");
  void* first = mmap(nullptr, Segment::bytes, protection, MAP_SHARED, descriptor, 0);
  require_success(first != MAP_FAILED, "mmap");
  // A core dump would fill all of it.
  madvise(first, Segment::bytes, MADV_DONTDUMP);
  return {static_cast<std::byte*>(first),
          [](std::byte* mapped) { munmap(mapped, Segment::bytes); }};
}

}  // namespace

Segment::Segment()
    : file_([] { return memfd_create("gradsum", MFD_CLOEXEC | MFD_ALLOW_SEALING); }) {
  require_success(file_.get() >= 0, "memfd_create");
  // Passing that limit raises a signal.
  if (limit_of(RLIMIT_FSIZE) < bytes) fail("ulimit -f allows no file of 1 GiB");
  require_success(ftruncate(file_.get(), bytes) == 0, "ftruncate");
  require_success(fcntl(file_.get(), F_ADD_SEALS, fixed_size) == 0, "fcntl");
  // So that it cannot be opened through /proc either.
  require_success(fchmod(file_.get(), 0) == 0, "fchmod");
  memory_ = map_segment(file_.get(), PROT_READ | PROT_WRITE);
}

std::shared_ptr<const std::byte> Segment::map_foreign(int descriptor) {
  struct stat status {};
  const int seals = fcntl(descriptor, F_GET_SEALS);
  if (seals < 0 || (seals & fixed_size) != fixed_size || fstat(descriptor, &status) != 0 ||
      std::cmp_not_equal(status.st_size, bytes)) {
    fail("the peer has sent a file that is no segment");
  }
  return map_segment(descriptor, PROT_READ);
}

std::shared_ptr<std::byte> Segment::allocate(std::size_t block_bytes) {
  std::unique_lock lock(mutex_);
  const auto fit = std::ranges::find_if(
      free_, [&](const auto& stretch) { return stretch.second - stretch.first >= block_bytes; });
  if (fit == free_.end()) return nullptr;
  const auto [offset, end] = *fit;
  // So that no access can fault for want of memory.
  require_success(change_pages(0, offset, block_bytes), "fallocate");
  if (offset + block_bytes < end) free_.emplace(offset + block_bytes, end);
  free_.erase(fit);
  lock.unlock();
  return {memory_.get() + offset,
          [self = shared_from_this(), start = offset, block_bytes](std::byte* /*first*/) {
            self->give_back(start, block_bytes);
          }};
}

bool Segment::change_pages(int mode, std::size_t offset, std::size_t block_bytes) const {
  while (fallocate(file_.get(), mode, static_cast<off_t>(offset),
                   static_cast<off_t>(block_bytes)) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

void Segment::give_back(std::size_t offset, std::size_t block_bytes) {
  const std::lock_guard lock(mutex_);
  // The pages are not a forked child's to free.
  if (!is_frozen_ && getpid() == owner_)
    change_pages(FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, block_bytes);
  std::size_t end = offset + block_bytes;
  if (const auto next = free_.extract(end)) end = next.mapped();
  const auto after = free_.lower_bound(offset);
  if (after != free_.begin() && std::prev(after)->second == offset) {
    std::prev(after)->second = end;
  } else {
    free_.emplace(offset, end);
  }
}

std::optional<std::size_t> Segment::offset_of(std::span<const std::byte> part) const {
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(part.data()) -
                             reinterpret_cast<std::uintptr_t>(memory_.get());
  return offset < bytes ? std::optional(offset) : std::nullopt;
}

}  // namespace gradsum::ps
