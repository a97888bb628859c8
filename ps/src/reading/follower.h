#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include <optional>
#include "ps/src/checkpoint/folder.h"
#include "ps/src/reading/mirror.h"
#include "ps/src/system/backoff.h"

namespace gradsum::ps {

/// Keeps a mirror at the latest good checkpoint of a folder. It never goes back to one that it has
/// left behind.
class Follower {
 public:
  /// `files` and `mirror` outlive it.
  Follower(FileSystem& files, std::string folder, Mirror& mirror,
           std::function<void(const std::string&)> log)
      : files_(files), path_(std::move(folder)), mirror_(mirror), log_(std::move(log)) {}

  /// Returns what is wrong with the folder, or nothing. It logs that once.
  const std::string& look(const std::function<Clock::time_point()>& now = Clock::now);

 private:
  /// The version of each checkpoint's manifest, or 0 if it has none, by path.
  using Listing = std::map<std::string, std::uint64_t>;

  Listing list() const;
  /// Throws Error unless the mirror has the latest checkpoint afterwards.
  void follow(const Listing& listing);
  void move_to(const std::string& path, const Listing& listing);
  bool is_behind(const std::string& path, const Listing& listing) const;

  FileSystem& files_;
  std::string path_;
  Mirror& mirror_;
  std::function<void(const std::string&)> log_;
  std::optional<Listing> seen_;
  std::string served_;
  /// The checkpoints before that one, when the mirror moved to it.
  Listing behind_;
  std::string trouble_;
  /// Files may still be on their way, so trouble is tried again.
  Clock::time_point retry_at_;
};

}  // namespace gradsum::ps
