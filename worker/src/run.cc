#include <fmt/core.h>
#include <gradsum/worker/connect.h>
#include <gradsum/worker/run.h>

#include <cstdio>
#include <exception>

#include "worker/src/launch/participant.h"

namespace gradsum {

using detail::Participant;

int run(const RunOptions& options, const std::function<void(Worker&)>& function) {
  try {
    detail::validate(options, "run");
    const BufferPool buffers;
    std::unique_ptr<detail::Ranks> ranks = detail::join_ranks(options, buffers);
    if (!ranks) ranks = std::make_unique<detail::Alone>();
    return Participant(options, std::move(ranks), buffers).run(function);
  } catch (const std::exception& error) {
    fmt::print(stderr, "gradsum: {}\n", error.what());
    return 1;
  }
}

Worker local(const LocalOptions& options) {
  const RunOptions own = {.threads = options.threads};
  detail::validate(own, "local");
  return Participant::into_worker(
      std::make_unique<Participant>(own, std::make_unique<detail::Alone>(), BufferPool()));
}

}  // namespace gradsum
