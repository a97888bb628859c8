#pragma once

#include <atomic>

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "core/src/memory.h"

namespace gradsum::ps {

class Segment;

/// The memory in which one process makes the rows and gradients that it sends in one job. It is the
/// heap until a peer of the same host asks for a segment. Any thread may use its buffers, and one
/// at a time the rest.
class SharedMemory {
 public:
  using Log = std::function<void(const std::string&)>;

  /// Unless it is `enabled`, it neither offers a segment nor maps a peer's.
  SharedMemory(bool enabled, Log log)
      : enabled_(enabled), notice_(std::make_shared<Notice>(std::move(log))) {}

  bool enabled() const { return enabled_; }
  const BufferPool& buffers() const { return buffers_; }

  /// What the buffers come from, or null.
  const std::shared_ptr<Segment>& segment() const { return segment_; }
  /// The same, made if there is none. Throws Error.
  const std::shared_ptr<Segment>& open();
  /// A peer that has gone may still read some of `segment`, so no part of it is written again.
  void abandon(const Segment& segment);
  /// Tells the user, once, why rows are copied after all.
  void report(const std::string& cause) const { notice_->give(cause); }

 private:
  struct Notice {
    explicit Notice(Log lines) : log(std::move(lines)) {}
    void give(const std::string& cause);

    Log log;
    std::atomic<bool> given = false;
  };

  bool enabled_;
  std::shared_ptr<Notice> notice_;
  BufferPool buffers_;
  std::shared_ptr<Segment> segment_;
};

}  // namespace gradsum::ps
