#pragma once

#include <gradsum/core/thread_pool.h>

#include <list>
#include <memory>
#include <optional>
#include <thread>

#include "ps/src/tcp/server.h"
#include "ps/src/tcp/session.h"

namespace gradsum::ps {

/// The thread of one shard of a standalone server. It decides which job each worker belongs to, and
/// gives the jobs their turns in order of arrival.
///
/// A job's first shard knows its workers by the job's name, until every rank has come. It gives
/// them a random id, by which all other shards know them.
class ShardHost {
 public:
  /// `options` outlives it. `index` is among this server's shards.
  ShardHost(const ServerOptions& options, const GateOptions& gate, int index);
  ~ShardHost();

  /// These are for other threads.
  void hand_over(Stream& stream, const Knock& knock);
  void request_stop();
  /// False if there was something to save and that failed.
  bool join();

 private:
  /// A worker that has proved the token and has no seat yet.
  struct Guest {
    std::shared_ptr<Connection> connection;
    std::uint32_t worker = 0;
    std::optional<control::Join> request{};
  };

  void serve();
  void greet(std::shared_ptr<Stream> stream, const Knock& knock);
  void check(const Guest& guest, const control::Join& request) const;
  void place_guests();
  /// Seats or refuses the guest. False if it has to wait.
  bool place(const Guest& guest);
  void begin(control::Join job);
  ShardOptions shard_options(const control::Join& request);
  void end();
  void save();
  void log(const std::string& event) const;

  const ServerOptions& options_;
  int index_;
  Reactor reactor_;
  Gate gate_;
  ThreadPool pool_;
  BufferPool buffers_;
  /// Each open connection holds a copy.
  std::shared_ptr<void> connections_ = std::make_shared<char>();
  std::list<Guest> guests_;
  /// The running job, or the latest, whose tables stay until the next begins.
  std::unique_ptr<Session> session_;
  bool stopping_ = false;
  bool save_failed_ = false;
  std::thread thread_;
};

}  // namespace gradsum::ps
