#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "ps/src/checkpoint/file_system.h"

namespace gradsum::test {

/// A disk in memory that knows what has been synced. Relative paths start at its root.
class MemoryFiles final : public ps::FileSystem {
 public:
  /// What a crash takes with it.
  enum class Loss { nothing, unsynced_bytes, unsynced_bytes_and_names };

  /// Called with "create", "write", "sync", "rename"... before each change. It may throw to fail
  /// the change, or return false to drop it silently.
  std::function<bool(const std::string& action)> before = [](const std::string&) { return true; };

  /// The disk as a restart would find it.
  std::shared_ptr<MemoryFiles> after_crash(Loss loss) const;

  std::unique_ptr<ps::OutputFile> create(const std::string& path) override;
  std::unique_ptr<ps::InputFile> open(const std::string& path) override;
  bool exists(const std::string& path) override { return find(path) != nullptr; }
  bool is_link(const std::string& /*path*/) override { return false; }
  std::shared_ptr<void> try_lock(const std::string& /*folder*/) override { return root_; }
  std::vector<std::string> list(const std::string& folder) override;
  void make_folder(const std::string& folder) override;
  void sync_folder(const std::string& folder) override;
  void rename(const std::string& from, const std::string& to) override;
  void remove(const std::string& path) override;

 private:
  class File;
  struct Node {
    std::shared_ptr<Node> survivor(Loss loss) const;

    std::string bytes;
    std::size_t synced_bytes = 0;
    std::map<std::string, std::shared_ptr<Node>> names;
    std::map<std::string, std::shared_ptr<Node>> synced_names;
  };

  std::shared_ptr<Node> find(const std::string& path) const;
  std::shared_ptr<Node> at(const std::string& path) const;

  std::shared_ptr<Node> root_ = std::make_shared<Node>();
};

}  // namespace gradsum::test
