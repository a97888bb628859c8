#include "ps/src/system/unshared_descriptor.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <set>

namespace gradsum::ps {
namespace {

/// The descriptors of all UnsharedDescriptors. fork() holds the mutex, so a child finds the list
/// true.
struct UnsharedList {
  std::mutex mutex;
  std::set<int> numbers;
};

/// Like fork()'s handlers it is the process's, and it outlives the destructors that run at exit.
UnsharedList& unshared_list() {
  static auto* const list = new UnsharedList;
  return *list;
}

void disconnect_in_child() {
  for (const int number : unshared_list().numbers) {
    // Closing comes first, in case the process is at its limit of descriptors.
    close(number);
    const int blank = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (blank == number) continue;
    dup3(blank, number, O_CLOEXEC);
    close(blank);
  }
  unshared_list().mutex.unlock();
}

void watch_forks() {
  [[maybe_unused]] static const int once =
      pthread_atfork([] { unshared_list().mutex.lock(); }, [] { unshared_list().mutex.unlock(); },
                     disconnect_in_child);
}

}  // namespace

UnsharedDescriptor::UnsharedDescriptor(const std::function<int()>& open) {
  watch_forks();
  int error = 0;
  {
    const std::lock_guard lock(unshared_list().mutex);
    number_ = open();
    error = errno;
    if (number_ >= 0) unshared_list().numbers.insert(number_);
  }
  errno = error;
}

UnsharedDescriptor::~UnsharedDescriptor() {
  if (number_ < 0) return;
  const std::lock_guard lock(unshared_list().mutex);
  unshared_list().numbers.erase(number_);
  close(number_);
}

}  // namespace gradsum::ps
