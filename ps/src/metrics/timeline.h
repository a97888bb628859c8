#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>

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
  ~Timeline();

  /// Names are literals. A subject is a table's name or an operation.
  void add_worker_span(const char* name, std::string_view subject, Time start, Time end);
  void add_shard_span(int shard, int replica, const char* name, Time start, Time end);
  /// Writes now, for a process that may be about to be killed.
  void flush();

 private:
  class State;
  std::unique_ptr<State> state_;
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
