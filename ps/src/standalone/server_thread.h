#pragma once

#include <gradsum/core/thread_pool.h>

#include <list>
#include <memory>
#include <optional>
#include <thread>

#include "ps/src/replication/session.h"
#include "ps/src/standalone/final_saver.h"
#include "ps/src/standalone/reader_seats.h"
#include "ps/src/standalone/server.h"
#include "ps/src/tcp/connection.h"

namespace gradsum::ps {

/// The thread of one shard of a standalone server. It decides which job each worker belongs to, and
/// gives the jobs their turns in order of arrival.
///
/// A job's first shard knows its workers by the job's name, until every rank has come. It gives
/// them a random id, by which all other shards know them.
///
/// With a checkpoint folder, a job's tables are saved when it ends, and the next job waits for
/// that.
class ServerThread {
 public:
  /// `options` outlives it. `index` is among this server's shards.
  ServerThread(const ServerOptions& options, const GateOptions& gate, int index);
  ~ServerThread();

  /// These are for other threads.
  void hand_over(Stream& stream, const Knock& knock);
  void request_stop();
  /// False if what the latest job has trained is not kept.
  bool join();

 private:
  /// A worker that has proved the token and has no seat yet.
  struct Guest {
    std::shared_ptr<Connection> connection;
    std::uint32_t worker = 0;
    std::optional<control::Join> request{};
    /// Until the request has come.
    Subscription deadline{};
    /// A failed save has been tried again since it came.
    bool retried = false;
  };

  void serve();
  /// Returns whether it has done anything.
  bool finish_pulls();
  bool has_pulls() const { return session_ && !saver_ && session_->has_pulls(); }
  void greet(std::shared_ptr<Stream> stream, const Knock& knock);
  void answer_reader(const std::shared_ptr<Respond>& reader, Query query);
  void check(const Guest& guest, const control::Join& request) const;
  void place_guests();
  /// Seats or refuses the guest. False if it has to wait.
  bool place(Guest& guest);
  /// The same for a worker that calls again, or for the other replica.
  bool place_again(Guest& guest);
  /// Begins the guest's job in place of one that is over, once that is saved.
  bool begin_with(Guest& guest);
  void begin(control::Join job);
  /// Welcomes the guest, and hands its connection to the session.
  void seat(const Guest& guest);
  void tick();
  ShardOptions shard_options(const control::Join& request);
  void end();

  bool saving() const { return saver_ && saver_->running(); }
  /// Starts the session's final save, or another try of it.
  void save();
  void finish_save();
  void reassure_guests();
  /// For a server that stops and has no folder.
  void note_unsaved();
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
  ReaderSeats readers_{reactor_, options_, std::bind_front(&ServerThread::answer_reader, this)};
  /// Each job has its own, so none can read the rows of another.
  std::shared_ptr<SharedMemory> memory_;
  /// The running job, or the latest, whose tables stay until the next begins.
  std::unique_ptr<Session> session_;
  /// From when that session is closed for its final save.
  std::optional<FinalSaver> saver_;
  Subscription next_tick_;
  Subscription next_reassurance_;
  bool stopping_ = false;
  /// Whether a job was running when it was told to stop.
  bool interrupted_ = false;
  /// Whether the latest job that has trained anything is not kept whole.
  bool has_lost_ = false;
  /// Then: its id, and the step that a final checkpoint of it must have. A server that was late may
  /// still publish one.
  Ancestor awaited_;
  std::thread thread_;
};

}  // namespace gradsum::ps
