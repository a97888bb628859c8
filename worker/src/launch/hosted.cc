#include "worker/src/launch/hosted.h"

#include "worker/src/launch/participant.h"

namespace gradsum::detail {

Hosted::Hosted(const RunOptions& options, ps::Roles roles, const std::string& host,
               const std::string& token, int threads)
    : server_({.address = {host, 0},
               .credentials = {token},
               .threads = threads,
               .files = ps::real_files(),
               .frame_bytes_max = UINT64_MAX,
               .registry = timeline_registry(options, roles.rank),
               .connections_max = 1 << 20,
               .ended = [this](const std::optional<std::string>& failure) {
                 const std::lock_guard lock(mutex_);
                 ended_ = true;
                 failure_ = failure;
                 changed_.notify_all();
               }}) {}

std::optional<std::string> Hosted::wait() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return ended_; });
  return failure_;
}

}  // namespace gradsum::detail
