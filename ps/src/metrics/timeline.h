#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "ps/src/metrics/timeline_file.h"

namespace gradsum::ps {

/// One process's spans, on their way into the file that it shares with the job's other ranks. A
/// thread of its own writes them out, so a job that dies leaves all but its last moments. For any
/// thread.
class Timeline {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// Later spans are left out, which bounds both the memory and the file.
  static constexpr int spans_max = 250'000;

  /// Throws Error, starting with `operation`, unless a timeline can be written to `path`.
  static void require_writable(const std::string& path, const char* operation);

  /// Throws Error.
  Timeline(const std::string& path, int rank);

  /// Names are literals. A subject is a table's name or an operation.
  void add_worker_span(const char* name, std::string_view subject, Time start, Time end) {
    add({.name = name, .start = start, .end = end}, subject);
  }
  void add_shard_span(int shard, int replica, const char* name, Time start, Time end) {
    add({name, worker_track + 1 + replica, shard, start, end}, {});
  }
  /// Writes now, for a process that may be about to be killed.
  void flush();

 private:
  static constexpr int worker_track = 0;
  /// The worker, and a shard of each replica.
  static constexpr int tracks_max = 3;

  struct Event {
    const char* name = "";
    int track = worker_track;
    int shard = 0;
    Time start{};
    Time end{};
    /// As JSON, or null.
    const std::string* subject = nullptr;
  };

  void add(Event event, std::string_view subject);
  // Perfetto takes these for Linux's numbers: 0 is special, and no two threads share one.
  int thread_of(int track) const { return (rank_ * tracks_max) + track + 1; }
  int process() const { return thread_of(worker_track); }
  void name_track(const char* kind, int track, const std::string& name);
  void format(const Event& event);

  std::mutex events_mutex_;
  std::vector<Event> events_;
  std::map<std::string, std::string, std::less<>> subjects_;
  int added_ = 0;

  std::mutex file_mutex_;
  TimelineFile file_;
  int rank_;
  std::chrono::nanoseconds to_unix_ = std::chrono::system_clock::now().time_since_epoch() -
                                      std::chrono::steady_clock::now().time_since_epoch();
  std::set<int> named_;
  /// What is not in the file yet.
  std::string text_;
  bool broken_ = false;
  std::jthread writer_;
};

/// Puts its own lifetime on the worker's track, if there is a timeline.
class [[nodiscard]] Span {
 public:
  /// `subject` outlives it.
  Span(Timeline* timeline, const char* name, std::string_view subject)
      : timeline_(timeline), name_(name), subject_(subject) {
    if (timeline_ != nullptr) start_ = std::chrono::steady_clock::now();
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;
  ~Span() {
    if (timeline_ == nullptr) return;
    timeline_->add_worker_span(name_, subject_, start_, std::chrono::steady_clock::now());
  }

 private:
  Timeline* timeline_;
  const char* name_;
  std::string_view subject_;
  Timeline::Time start_;
};

}  // namespace gradsum::ps
