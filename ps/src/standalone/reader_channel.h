#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "core/src/memory.h"
#include "ps/src/reading/attachment.h"
#include "ps/src/tcp/handshake.h"

namespace gradsum::ps {

/// An Attachment over TCP.
class ReaderChannel {
 public:
  struct Options {
    /// "host:port"
    std::vector<std::string> servers{};
    Credentials credentials{};
    /// As in Attachment::Options.
    std::uint64_t job_name = 0;
    std::uint64_t run = 0;
    std::chrono::milliseconds timeout{};
    std::function<bool()> interrupted{};
  };

  explicit ReaderChannel(Options options);

  Attachment& attachment() { return attachment_; }

 private:
  std::unique_ptr<Link> make_link(int server, std::uint32_t thread);
  void wait(Clock::duration limit);

  Options options_;
  Reactor reactor_;
  BufferPool buffers_;
  Clock::time_point asked_ = Clock::now();
  Attachment attachment_;
};

}  // namespace gradsum::ps
