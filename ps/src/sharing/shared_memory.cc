#include "ps/src/sharing/shared_memory.h"

#include <gradsum/core/error.h>

#include "ps/src/sharing/segment.h"

namespace gradsum::ps {

void SharedMemory::Notice::give(const std::string& cause) {
  if (!given.exchange(true))
    log("shared memory cannot be had (" + cause + "), so rows are copied as between hosts");
}

const std::shared_ptr<Segment>& SharedMemory::open() {
  if (segment_) return segment_;
  segment_ = std::make_shared<Segment>();
  buffers_.prefer([segment = segment_, notice = notice_](std::size_t bytes) {
    try {
      return segment->allocate(bytes);
    } catch (const Error& error) {
      notice->give(error.what());
      return std::shared_ptr<std::byte>();
    }
  });
  return segment_;
}

void SharedMemory::abandon(const Segment& segment) {
  if (segment_.get() != &segment) return;
  segment_->freeze();
  buffers_.prefer({});
  segment_ = nullptr;
}

}  // namespace gradsum::ps
