#include "ps/src/standalone/server_thread.h"

#include <algorithm>
#include <utility>

#include <gradsum/ps/consistency.h>
#include "core/src/fail.h"
#include "ps/src/standalone/line.h"

namespace gradsum::ps {
namespace {

constexpr std::size_t backlog_bytes_max = std::size_t{8} << 20;
constexpr std::uint32_t job_shards_max = 1 << 20;
constexpr std::uint64_t timeout_ms_max = std::uint64_t{1} << 40;

bool has_trained(Session& session) {
  return std::ranges::any_of(session.copies(), [](const Session::Copy& copy) {
    return copy.shard->history().revision > copy.shard->history().loads;
  });
}

}  // namespace

ServerThread::ServerThread(const ServerOptions& options, const GateOptions& gate, int index)
    : options_(options),
      index_(index),
      gate_(reactor_, gate),
      pool_(options.threads),
      thread_([this] { serve(); }) {}

ServerThread::~ServerThread() {
  request_stop();
  join();
}

void ServerThread::hand_over(Stream& stream, const Knock& knock) {
  reactor_.post([this, moved = stream.move_to(reactor_), knock] {
    gate_.challenge(moved, knock, [this](std::shared_ptr<Stream> proved, const Knock& its) {
      ReaderSeats::is_reader(its) ? readers_.greet(std::move(proved))
                                  : greet(std::move(proved), its);
    });
  });
}

void ServerThread::request_stop() {
  reactor_.post([this] {
    stopping_ = true;
    interrupted_ = session_ && !session_->over() && !session_->failure();
    // A job that is handed over leaves no rows here to show that it was the latest to train.
    if (interrupted_ && has_trained(*session_)) has_lost_ = false;
    if (session_ && !saver_) session_->stop();
    place_guests();
  });
}

bool ServerThread::join() {
  if (thread_.joinable()) thread_.join();
  return !has_lost_;
}

void ServerThread::serve() {
  const auto run_while = [&](const auto& condition) {
    while (condition()) {
      if (finish_pulls()) continue;
      // The pulls that are left wait for the disk.
      has_pulls() ? reactor_.wait(std::chrono::microseconds(100))
                  : reactor_.wait(std::chrono::hours(1));
    }
  };
  run_while([&] { return !stopping_ || (session_ && !session_->over()); });
  reactor_.poll();
  if (!session_) return;
  if (!options_.saves_at_end) {
    for (const Session::Copy& copy : session_->copies()) copy.shard->finish_save();
    return note_unsaved();
  }
  if (!saver_ || (!saving() && saver_->has_lost())) save();
  run_while([&] { return saving(); });
  try {
    const auto late = has_lost_ ? latest_of_run(*options_.files, ".", awaited_.run) : std::nullopt;
    if (late && late->final && late->lacks.empty() && late->step >= awaited_.step)
      has_lost_ = false;
  } catch (const Error& error) {
    log(error.what());
  }
}

bool ServerThread::finish_pulls() {
  if (!has_pulls()) return false;
  // What has come meanwhile may be more urgent, or give the other threads work.
  reactor_.poll();
  return !has_pulls() || session_->finish_pulls();
}

void ServerThread::note_unsaved() {
  const auto is_unsaved = [](const Session::Copy& copy) {
    const History& history = copy.shard->history();
    return history.revision != history.loaded_revision &&
           history.revision != history.saved_revision;
  };
  has_lost_ =
      interrupted_ && session_->failure() && std::ranges::any_of(session_->copies(), is_unsaved);
  if (has_lost_) log("its tables are not saved, because the server has no --checkpoint folder");
}

void ServerThread::greet(std::shared_ptr<Stream> stream, const Knock& knock) {
  const bool full = connections_.use_count() > options_.connections_max;
  const auto connection = std::make_shared<Connection>(
      reactor_, std::move(stream), buffers_,
      ConnectionLimits{options_.frame_bytes_max, backlog_bytes_max}, full ? nullptr : connections_);
  if (full) {
    return refuse(*connection, fmt::format("it has {} connections, which is its --connections-max",
                                           options_.connections_max));
  }
  const auto guest = guests_.insert(guests_.end(), {connection, knock.worker});
  const auto asked = [this, guest](const Frame& frame) {
    if (guest->request) fail("expected nothing before the welcome");
    const control::Join request = control::decode_join(frame);
    check(*guest, request);
    guest->request = request;
    guest->deadline = nullptr;
    guests_.splice(guests_.end(), guests_, guest);
    place_guests();
  };
  const auto ended = [this, guest](const std::string& trouble) {
    refuse(*guest->connection, trouble);
    guests_.erase(guest);
  };
  guest->deadline = reactor_.after(std::chrono::milliseconds(options_.handshake_timeout_ms),
                                   [ended] { ended("it has not asked to join a job in time"); });
  connection->listen({asked, ended});
}

void ServerThread::answer_reader(const std::shared_ptr<Respond>& reader, Query query) {
  Finding finding = {
      query.call, Finding::State::absent, {}, static_cast<std::uint32_t>(options_.shards)};
  if (!session_) {
    finding.reason = "it has had no job yet";
  } else if (query.run != 0 && query.run != session_->job().id) {
    finding.reason = "it has gone on to another job";
  } else if (query.job_name != 0 && query.job_name != session_->job().name) {
    finding.reason = "its job has another name";
  } else if (saving()) {
    finding.state = Finding::State::busy;
  } else {
    return session_->ask(reader, std::move(query), finding.threads);
  }
  (*reader)(std::move(finding));
}

void ServerThread::check(const Guest& guest, const control::Join& request) const {
  if (request.workers > static_cast<std::uint32_t>(options_.connections_max)) {
    fail("expected at most {} workers, which is its --connections-max, got {}",
         options_.connections_max, request.workers);
  }
  if (guest.worker >= request.workers || request.shard >= request.shards ||
      request.shards > job_shards_max || request.slack < -1 ||
      request.slack > static_cast<std::int32_t>(slack_max)) {
    fail("the request to join a job is malformed");
  }
  if (request.replicas > 2 || request.replica >= request.replicas ||
      request.caller >
          (request.outlives_faults() ? control::Caller::partner : control::Caller::worker) ||
      (request.caller != control::Caller::worker && request.id == 0) || request.timeout_ms == 0 ||
      request.timeout_ms > timeout_ms_max || request.places.at(request.replica).sharers == 0) {
    fail("the request to join a job is malformed");
  }
  if (request.replicas == 2 && options_.credentials.tls && !options_.peer_tls) {
    fail("with TLS, a job with replicas needs servers that were started with --tls-ca-file");
  }
}

void ServerThread::place_guests() {
  for (auto guest = guests_.begin(); guest != guests_.end();) {
    guest = guest->request && place(*guest) ? guests_.erase(guest) : std::next(guest);
  }
}

bool ServerThread::place_again(Guest& guest) {
  const control::Join& request = *guest.request;
  const auto worker = static_cast<int>(guest.worker);
  const bool has_its_id = session_ && request.id == session_->job().id;
  if (has_its_id && session_->conflict(worker, request)) {
    refuse(*guest.connection, "it has another job of that id");
  } else if (has_its_id && !saver_) {
    seat(guest);
  } else if (!has_its_id && request.caller == control::Caller::returning && session_ && !saving() &&
             !session_->copies().empty()) {
    // A worker that wakes up late must not cost a later job its place.
    refuse(*guest.connection, "it has gone on to another job");
  } else {
    return (!session_ || session_->over()) && begin_with(guest);
  }
  return true;
}

bool ServerThread::place(Guest& guest) {
  const control::Join& request = *guest.request;
  const auto worker = static_cast<int>(guest.worker);
  if (stopping_) {
    refuse(*guest.connection, "it was told to stop");
    return true;
  }
  if (request.caller != control::Caller::worker) return place_again(guest);
  const bool has_its_id = session_ && request.id == session_->job().id;
  if (has_its_id && session_->failure()) {
    refuse(*guest.connection, *session_->failure());
    return true;
  }
  // A replicated session that only the other replica has called so far counts as over.
  const bool resumes = has_its_id && request.outlives_faults() && !saver_;
  if (session_ && (!session_->over() || resumes)) {
    if (session_->failure()) return false;
    const control::Join& job = session_->job();
    // With another id and the same servers, it is of the next job, which has the first shard now.
    const bool has_its_name = request.name == job.name && session_->incomplete() &&
                              (request.id == 0 || request.servers != job.servers);
    const bool claims = has_its_id || has_its_name;
    const std::optional<std::string> conflict =
        claims ? session_->conflict(worker, request) : std::nullopt;
    if (claims && !conflict) {
      seat(guest);
      return true;
    }
    // A replicated job's workers may be about to come back, and it ends by itself if they do not.
    if (session_->attended() || (job.outlives_faults() && !session_->incomplete())) {
      if (!claims) return false;
      const std::string reason = fmt::format(
          "the workers disagree: {}. If they are of two jobs, give each job a name", *conflict);
      session_->fail(reason);
      refuse(*guest.connection, reason);
      return true;
    }
    session_->fail("the workers that came have left, and the others never came");
  }
  return begin_with(guest);
}

bool ServerThread::begin_with(Guest& guest) {
  if (session_ && options_.saves_at_end) {
    if (!session_->over() || saving()) return false;
    const bool unwritten =
        saver_ && saver_->outcome().state == FinalSave::Outcome::State::unwritten;
    if (!saver_ || (unwritten && !guest.retried)) {
      save();
      return false;
    }
    if (unwritten) {
      refuse(*guest.connection, fmt::format("it still holds job {:016x}, and {}",
                                            session_->job().id, saver_->outcome().sentence));
      return true;
    }
  }
  begin(*guest.request);
  seat(guest);
  return true;
}

void ServerThread::begin(control::Join job) {
  if (job.id == 0) job.id = random_id();
  next_tick_ = nullptr;
  saver_.reset();
  session_ = nullptr;
  memory_ = std::make_shared<SharedMemory>(options_.shared_memory, options_.log);
  const auto link = [this](const control::Join& request) {
    return std::make_unique<Line>(
        reactor_, buffers_, nullptr,
        Line::Dialling{{options_.credentials.token, options_.peer_tls}, 0, request});
  };
  session_ = std::make_unique<Session>(
      job, Session::Options{.shard = std::bind_front(&ServerThread::shard_options, this),
                            .link = link,
                            .log = [this](const std::string& event) { log(event); },
                            .ended = [this] { end(); }});
  if (index_ == 0) log(fmt::format("began, of size {}", job.workers));
}

void ServerThread::seat(const Guest& guest) {
  const control::Join& request = *guest.request;
  guest.connection->send({.kind = control::welcome, .call = session_->job().id});
  if (request.caller != control::Caller::partner) {
    guest.connection->share(memory_);
    // With a floor, since a busy host can keep a live worker's heartbeat back for a while.
    guest.connection->expect_life(
        std::chrono::milliseconds(std::max<std::uint64_t>(request.timeout_ms, 1000)));
  }
  session_->seat(static_cast<int>(guest.worker), request,
                 std::make_unique<Line>(reactor_, buffers_, guest.connection));
  if (!next_tick_) tick();
}

void ServerThread::tick() {
  session_->tick();
  const Timeouts timeouts{std::chrono::milliseconds(session_->job().timeout_ms)};
  next_tick_ = session_->over() ? nullptr : reactor_.after(timeouts.tick, [this] { tick(); });
}

ShardOptions ServerThread::shard_options(const control::Join& request) {
  const std::uint64_t sharers = request.places.at(request.replica).sharers;
  return {.shard = static_cast<int>(request.shard),
          .shards = static_cast<int>(request.shards),
          .workers = static_cast<int>(request.workers),
          .pool = &pool_,
          .buffers = buffers_,
          .files = options_.files,
          .memory_bytes_max =
              options_.memory_bytes_max / static_cast<std::uint64_t>(options_.shards) / sharers,
          .reply_bytes_max = options_.frame_bytes_max,
          .reserves = options_.reserves,
          .registry = options_.registry,
          .replica = static_cast<int>(request.replica),
          .run = request.id,
          .saves_at_end = options_.saves_at_end,
          .reads = options_.reads,
          .replies = memory_->buffers(),
          .save_interval_ms = options_.save_interval_ms,
          .spill = {options_.spill}};
}

void ServerThread::end() {
  const std::optional<std::string> failure = session_->failure();
  const bool leads = std::ranges::count(session_->copies(), false, &Session::Copy::backup) > 0;
  if (index_ == 0)
    log(failure ? fmt::format("failed: {:?}", *failure) : leads ? "finished" : "ended here");
  // Its shared memory goes when the connections do, and not only when the next job comes.
  if (const auto segment = memory_->segment()) memory_->abandon(*segment);
  if (options_.ended) options_.ended(failure);
  reactor_.post([this] {
    if (options_.saves_at_end && !saver_ && session_->concluded()) save();
    place_guests();
  });
}

void ServerThread::save() {
  if (!saver_) {
    next_tick_ = nullptr;
    session_->close();
    saver_.emplace(*session_, [this] { reactor_.post([this] { finish_save(); }); });
  }
  for (Guest& guest : guests_) guest.retried = true;
  saver_->start();
  reassure_guests();
}

void ServerThread::finish_save() {
  saver_->finish();
  next_reassurance_ = nullptr;
  const FinalSave::Outcome& outcome = saver_->outcome();
  if (outcome.state != FinalSave::Outcome::State::needless || has_trained(*session_)) {
    has_lost_ = saver_->has_lost();
    awaited_ = {session_->job().id, 0};
    for (const Session::Copy& copy : session_->copies())
      awaited_.step = std::max(awaited_.step, copy.shard->steps_applied());
  }
  if (!outcome.sentence.empty()) log(outcome.sentence);
  place_guests();
}

void ServerThread::reassure_guests() {
  for (const Guest& guest : guests_) {
    if (guest.request) guest.connection->send({.kind = control::saving});
  }
  next_reassurance_ = reactor_.after(std::chrono::milliseconds(100), [this] { reassure_guests(); });
}

void ServerThread::log(const std::string& event) const {
  options_.log(fmt::format("job {:016x}: {}", session_->job().id, event));
}

}  // namespace gradsum::ps
