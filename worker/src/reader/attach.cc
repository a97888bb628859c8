#include <gradsum/worker/reader.h>

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/standalone/reader_channel.h"
#include "worker/src/reader/server_source.h"
#include "worker/src/run.h"

namespace gradsum {

Reader attach(const AttachOptions& options) {
  detail::validate({.timeout_ms = options.timeout_ms}, "attach");
  detail::validate_servers(options.servers, "attach");
  const std::string name = detail::given_job_name(options.job);
  const ps::ReaderChannel::Options channels = {
      .servers = options.servers,
      .credentials = {ps::choose_token(options.token),
                      options.tls_ca_file.empty() ? nullptr : ps::client_tls(options.tls_ca_file)},
      .job_name = name.empty() ? 0 : ps::fingerprint(std::as_bytes(std::span(name))),
      .timeout = std::chrono::milliseconds(options.timeout_ms),
      .interrupted = options.interrupted};
  const auto make = [channels](std::uint64_t run) {
    ps::ReaderChannel::Options own = channels;
    own.run = run;
    // A forked child shares its parent's queue of events, and must leave that alone.
    const std::shared_ptr<ps::ReaderChannel> channel(
        new ps::ReaderChannel(std::move(own)), [process = getpid()](ps::ReaderChannel* ended) {
          if (getpid() == process) delete ended;
        });
    return std::shared_ptr<ps::Attachment>(channel, &channel->attachment());
  };
  return Reader(std::make_shared<detail::ServerSource>(make, !name.empty()));
}

}  // namespace gradsum
