#include "ps/src/metrics/timeline.h"

#include <fmt/format.h>

#include <condition_variable>
#include <cstdio>
#include <iterator>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "core/src/fail.h"
#include "ps/src/metrics/timeline_file.h"

namespace gradsum::ps {
namespace {

constexpr std::chrono::milliseconds write_interval(200);
constexpr int worker_track = 0;
/// The worker, and a shard of each replica.
constexpr int tracks_max = 3;

struct Event {
  const char* name = "";
  int track = worker_track;
  int shard = 0;
  Timeline::Time start{};
  Timeline::Time end{};
  /// As JSON, or null.
  const std::string* subject = nullptr;
};

}  // namespace

class Timeline::State {
 public:
  State(const std::string& path, int rank) : file_(path), rank_(rank) {
    file_.join();
    name_track("process_name", worker_track, fmt::format("rank {}", rank));
    writer_ = std::jthread([this](const std::stop_token& stop) {
      std::mutex idle;
      std::unique_lock lock(idle);
      std::condition_variable_any never;
      for (bool last = false; !last; flush()) {
        last = never.wait_for(lock, stop, write_interval, [&] { return stop.stop_requested(); });
      }
    });
  }

  void add(Event event, std::string_view subject) {
    const std::lock_guard lock(events_mutex_);
    if (added_ > spans_max) return;
    if (added_++ == spans_max) {
      event = {"timeline full", event.track, event.shard, event.end, event.end};
    } else if (!subject.empty()) {
      auto known = subjects_.find(subject);
      if (known == subjects_.end()) {
        known = subjects_.emplace(subject, nlohmann::json(subject).dump()).first;
      }
      event.subject = &known->second;
    }
    events_.push_back(event);
  }

  void flush() {
    const std::lock_guard lock(file_mutex_);
    std::vector<Event> events;
    {
      const std::lock_guard brief(events_mutex_);
      events.swap(events_);
    }
    if (broken_) return;
    try {
      for (const Event& event : events) format(event);
      if (!text_.empty() && file_.append(text_)) text_.clear();
    } catch (const std::exception& error) {
      // The job matters more than its timeline.
      broken_ = true;
      static_cast<void>(std::fprintf(stderr, "gradsum: %s\n", error.what()));
    }
  }

 private:
  // Perfetto takes these for Linux's numbers: 0 is special, and no two threads share one.
  int thread_of(int track) const { return (rank_ * tracks_max) + track + 1; }
  int process() const { return thread_of(worker_track); }

  std::int64_t unix_us(Time time) const {
    return std::chrono::floor<std::chrono::microseconds>(time.time_since_epoch() + to_unix_)
        .count();
  }

  void name_track(const char* kind, int track, const std::string& name) {
    fmt::format_to(std::back_inserter(text_),
                   ",\n"
                   R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":"{}"}}}})",
                   kind, process(), thread_of(track), name);
  }

  void format(const Event& event) {
    if (named_.insert(event.track).second) {
      name_track("thread_name", event.track,
                 event.track == worker_track ? "worker" : fmt::format("shard {}", event.shard));
    }
    const std::int64_t start = unix_us(event.start);
    fmt::format_to(std::back_inserter(text_),
                   ",\n"
                   R"({{"ph":"X","name":"{}","pid":{},"tid":{},"ts":{},"dur":{})",
                   event.name, process(), thread_of(event.track), start,
                   unix_us(event.end) - start);
    if (event.subject != nullptr) text_ += R"(,"args":{"of":)" + *event.subject + "}";
    text_ += '}';
  }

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

void Timeline::require_writable(const std::string& path, const char* operation) {
  try {
    const TimelineFile file(path);
  } catch (const Error& error) {
    fail("{}: {}", operation, error.what());
  }
}

Timeline::Timeline(const std::string& path, int rank)
    : state_(std::make_unique<State>(path, rank)) {}

Timeline::~Timeline() = default;

void Timeline::add_worker_span(const char* name, std::string_view subject, Time start, Time end) {
  state_->add({.name = name, .start = start, .end = end}, subject);
}

void Timeline::add_shard_span(int shard, int replica, const char* name, Time start, Time end) {
  state_->add({name, worker_track + 1 + replica, shard, start, end}, {});
}

void Timeline::flush() { state_->flush(); }

}  // namespace gradsum::ps
