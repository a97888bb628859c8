#pragma once

#include <memory>
#include <utility>

#include "core/src/fail.h"
#include "tests/simulation/fiber.h"
#include "tests/simulation/line.h"
#include "worker/src/reader/server_source.h"

namespace gradsum::simulation {

/// A reader's process: the real attachments, and the program on a fiber.
class Cluster::ReaderProcess {
 public:
  ReaderProcess(Cluster& cluster, ReaderProgram program)
      : cluster_(cluster), fiber_([this, program = std::move(program)] { run(program); }) {}
  ReaderProcess(const ReaderProcess&) = delete;
  ReaderProcess& operator=(const ReaderProcess&) = delete;
  ~ReaderProcess() {
    killed_ = true;
    resume();
  }

  /// After an event, which may have been news for it.
  void review() {
    if (listens_ || cluster_.network_.now() >= due_) resume();
  }

 private:
  struct Killed {};

  void resume() {
    if (!fiber_.ended()) fiber_.resume();
  }

  void wait(Clock::duration limit, bool listens) {
    if (const Clock::time_point due = cluster_.network_.now() + limit;
        std::exchange(due_, due) != due)
      cluster_.network_.after(limit, [] {});
    listens_ = listens;
    if (!killed_) fiber_.yield();
    if (killed_) throw Killed();
  }

  std::shared_ptr<ps::Attachment> make_attachment(std::uint64_t run) {
    const ClusterOptions& options = cluster_.options_;
    return std::make_shared<ps::Attachment>(ps::Attachment::Options{
        .servers = std::vector<std::string>(options.servers, "a server"),
        .run = run,
        .timeout = 2 * timeout,
        .link =
            [&](int server, std::uint32_t /*thread*/) {
              return std::make_unique<Line>(
                  cluster_, options.servers + options.workers, ps::reader_rank,
                  cluster_.request_for(server, 0, ps::control::Caller::reader));
            },
        .now = [this] { return cluster_.network_.now(); },
        .wait = [this](Clock::duration limit) { wait(limit, true); }});
  }

  void run(const ReaderProgram& program) try {
    program(
        [this] {
          return Reader(std::make_shared<detail::ServerSource>(
              std::bind_front(&ReaderProcess::make_attachment, this), false));
        },
        [this](Clock::duration time) { wait(time, false); });
  } catch (const Killed&) {
    cluster_.log("the reader has ended");
  }

  Cluster& cluster_;
  Clock::time_point due_;
  bool listens_ = false;
  bool killed_ = false;
  Fiber fiber_;
};

}  // namespace gradsum::simulation
