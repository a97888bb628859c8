#include "ps/src/metrics/timeline.h"

#include <fmt/format.h>

#include <condition_variable>
#include <cstdio>
#include <iterator>
#include <nlohmann/json.hpp>

#include "core/src/fail.h"

namespace gradsum::ps {

void Timeline::require_writable(const std::string& path, const char* operation) {
  try {
    const TimelineFile file(path);
  } catch (const Error& error) {
    fail("{}: {}", operation, error.what());
  }
}

Timeline::Timeline(const std::string& path, int rank) : file_(path), rank_(rank) {
  file_.join();
  name_track("process_name", worker_track, fmt::format("rank {}", rank));
  writer_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex idle;
    std::unique_lock lock(idle);
    std::condition_variable_any never;
    for (bool last = false; !last; flush()) {
      last = never.wait_for(lock, stop, std::chrono::milliseconds(200),
                            [&] { return stop.stop_requested(); });
    }
  });
}

void Timeline::add(Event event, std::string_view subject) {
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

void Timeline::flush() {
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

void Timeline::name_track(const char* kind, int track, const std::string& name) {
  fmt::format_to(std::back_inserter(text_),
                 ",\n"
                 R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":"{}"}}}})",
                 kind, process(), thread_of(track), name);
}

void Timeline::format(const Event& event) {
  if (named_.insert(event.track).second) {
    name_track("thread_name", event.track,
               event.track == worker_track ? "worker" : fmt::format("shard {}", event.shard));
  }
  const auto unix_us = [&](Time time) {
    return std::chrono::floor<std::chrono::microseconds>(time.time_since_epoch() + to_unix_)
        .count();
  };
  const std::int64_t start = unix_us(event.start);
  fmt::format_to(std::back_inserter(text_),
                 ",\n"
                 R"({{"ph":"X","name":"{}","pid":{},"tid":{},"ts":{},"dur":{})",
                 event.name, process(), thread_of(event.track), start, unix_us(event.end) - start);
  if (event.subject != nullptr) text_ += R"(,"args":{"of":)" + *event.subject + "}";
  text_ += '}';
}

}  // namespace gradsum::ps
