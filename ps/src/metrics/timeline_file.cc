#include "ps/src/metrics/timeline_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>
#include <utility>

#include "core/src/fail.h"

namespace gradsum::ps {
namespace {

constexpr int presence_byte = 0;
constexpr int writing_byte = 1;
constexpr std::string_view opening = "[";
constexpr std::string_view tail = "\n]\n";

}  // namespace

TimelineFile::TimelineFile(std::string path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_with(errno);
  struct stat status {};
  if (fstat(descriptor_, &status) == 0 && !S_ISREG(status.st_mode)) {
    close(descriptor_);
    fail("cannot write the timeline {:?}: it is a device or a pipe, and not a file", path_);
  }
}

TimelineFile::~TimelineFile() {
  // Closing is not enough if a forked child has the descriptor too.
  struct flock all {};
  all.l_type = F_UNLCK;
  fcntl(descriptor_, F_OFD_SETLK, &all);
  close(descriptor_);
}

void TimelineFile::join() {
  if (!lock_for_writing()) fail_with(EBUSY);
  if (try_lock(presence_byte, F_WRLCK) &&
      (ftruncate(descriptor_, 0) != 0 || !write(std::string(opening).append(tail), 0))) {
    fail_with(errno);
  }
  try_lock(presence_byte, F_RDLCK);
  try_lock(writing_byte, F_UNLCK);
}

bool TimelineFile::append(std::string elements) {
  if (!lock_for_writing()) return false;
  const std::int64_t end = lseek(descriptor_, 0, SEEK_END) - std::ssize(tail);
  if (end == std::ssize(opening)) elements.erase(0, 1);
  const int error = write(elements.append(tail), end) ? 0 : errno;
  // A full disk leaves the array as it was.
  if (error != 0 && ftruncate(descriptor_, end) == 0) write(std::string(tail), end);
  try_lock(writing_byte, F_UNLCK);
  if (error != 0) fail_with(error);
  return true;
}

bool TimelineFile::try_lock(int byte, int type) const {
  struct flock range {};
  range.l_type = static_cast<decltype(range.l_type)>(type);
  range.l_whence = SEEK_SET;
  range.l_start = byte;
  range.l_len = 1;
  if (fcntl(descriptor_, F_OFD_SETLK, &range) == 0) return true;
  if (errno != EAGAIN && errno != EACCES) fail_with(errno);
  return false;
}

// The holder may be frozen, so this does not block.
bool TimelineFile::lock_for_writing() const {
  for (int tries = 0; tries < 500; ++tries) {
    if (try_lock(writing_byte, F_WRLCK)) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return false;
}

bool TimelineFile::write(const std::string& text, std::int64_t offset) const {
  for (std::string_view rest = text; !rest.empty();) {
    const ssize_t written = pwrite(descriptor_, rest.data(), rest.size(), offset);
    if (written < 0) return false;
    rest.remove_prefix(static_cast<std::size_t>(written));
    offset += written;
  }
  return true;
}

void TimelineFile::fail_with(int error) const {
  fail("cannot write the timeline {:?}: {}", path_, std::generic_category().message(error));
}

}  // namespace gradsum::ps
