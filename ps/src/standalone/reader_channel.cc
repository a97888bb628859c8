#include "ps/src/standalone/reader_channel.h"

#include <algorithm>
#include <utility>

#include "ps/src/standalone/line.h"

namespace gradsum::ps {

ReaderChannel::ReaderChannel(Options options)
    : options_(std::move(options)),
      attachment_({.servers = options_.servers,
                   .job_name = options_.job_name,
                   .run = options_.run,
                   .timeout = options_.timeout,
                   .link = std::bind_front(&ReaderChannel::make_link, this),
                   .wait = std::bind_front(&ReaderChannel::wait, this)}) {}

std::unique_ptr<Link> ReaderChannel::make_link(int server, std::uint32_t thread) {
  control::Join request = {.timeout_ms = static_cast<std::uint64_t>(options_.timeout.count()),
                           .caller = control::Caller::reader};
  control::Join::Place& place = request.places[0];
  place.thread = thread;
  options_.servers[server].copy(place.address.data(), place.address.size() - 1);
  return std::make_unique<Line>(reactor_, buffers_, nullptr,
                                Line::Dialling{options_.credentials, reader_rank, request});
}

void ReaderChannel::wait(Clock::duration limit) {
  constexpr std::chrono::milliseconds asking_interval(50);
  reactor_.wait(std::clamp<Clock::duration>(limit, {}, asking_interval));
  if (!options_.interrupted || Clock::now() - asked_ < asking_interval) return;
  asked_ = Clock::now();
  if (options_.interrupted()) throw Error("interrupted", Error::Kind::job_failed);
}

}  // namespace gradsum::ps
