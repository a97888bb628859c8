#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "ps/src/reading/attachment.h"
#include "worker/src/reader/source.h"

namespace gradsum::detail {

/// Reads servers. Each call, and each scan, has an attachment to itself, which a later one uses
/// again.
class ServerSource final : public ReaderSource {
 public:
  /// Makes one for that run, or with 0 for any.
  using Attach = std::function<std::shared_ptr<ps::Attachment>(std::uint64_t run)>;

  /// Without `follows_name`, it stays with the first run that it finds.
  ServerSource(Attach attach, bool follows_name);
  ServerSource(const ServerSource&) = delete;
  ServerSource& operator=(const ServerSource&) = delete;

  Seen seen() override;
  Seen refresh() override;
  void read(std::span<const Rows> reads, bool stored_only) override;
  void read(const ParameterOptions& parameter, std::span<float> out) override;
  /// The source must outlive the result.
  std::function<Batch()> scan(const TableOptions& table, std::size_t count) override;

 private:
  struct Answers {
    std::shared_ptr<ps::Attachment> attachment;
    std::vector<ps::Finding> findings;
    Seen seen;
  };

  /// Errors start with `operation`. With `describe`, it also asks for the numbers of rows.
  Answers ask(const char* operation, const ps::Attachment::Ask& make, bool describe = false);
  void give_back(std::shared_ptr<ps::Attachment> attachment);
  void note(const Seen& seen);

  Attach attach_;
  bool follows_name_;
  std::mutex mutex_;
  /// A forked child must not use its parent's connections.
  pid_t process_ = getpid();
  std::vector<std::shared_ptr<ps::Attachment>> idle_;
  std::uint64_t run_ = 0;
  /// By any thread, with the edition of its contents.
  Seen latest_;
  std::optional<std::uint64_t> edition_;
  std::map<std::thread::id, Seen> by_thread_;
};

}  // namespace gradsum::detail
