#include "ps/src/standalone/folder_server.h"

#include <utility>

#include "ps/src/standalone/line.h"

namespace gradsum::ps {

FolderServer::FolderServer(ServerOptions options, const std::string& folder)
    : options_(std::move(options)),
      mirror_({.files = options_.files,
               .memory_bytes_max = options_.memory_bytes_max,
               .reply_bytes_max = options_.frame_bytes_max}),
      follower_(*options_.files, folder, mirror_, options_.log),
      gate_(reactor_, gate_options(options_)),
      seats_(reactor_, options_, std::bind_front(&FolderServer::ask, this)) {
  listener_ =
      gate_.listen(options_.address, [this](std::shared_ptr<Stream> stream, const Knock& knock) {
        if (ReaderSeats::is_reader(knock)) return seats_.greet(std::move(stream));
        refuse(*std::make_shared<Connection>(reactor_, std::move(stream), BufferPool()),
               "it was started with --serve, and so holds no jobs; read it with attach");
      });
  following_ = std::jthread([this](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(25))) {
      const std::string& trouble = follower_.look();
      const std::lock_guard lock(mutex_);
      trouble_ = trouble;
    }
  });
  answering_ = std::jthread([this](const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { reactor_.post([] {}); });
    while (!stop.stop_requested()) reactor_.wait(std::chrono::hours(1));
  });
}

void FolderServer::ask(const std::shared_ptr<Respond>& reader, Query query) {
  const std::uint64_t call = query.call;
  if (query.run != 0 && query.run != Mirror::run)
    return (*reader)({call, Finding::State::absent, "it serves a folder now, and no job"});
  if (mirror_.ask(reader, std::move(query))) return;
  const std::lock_guard lock(mutex_);
  (*reader)({call, trouble_.empty() ? Finding::State::busy : Finding::State::absent, trouble_});
}

}  // namespace gradsum::ps
