#pragma once

#include <cstdint>
#include <string>

namespace gradsum::ps {

/// A JSON array in a file that several processes add to, and that is whole after each addition.
///
/// Two locks, on its first two bytes, need no help from the job. Every process holds one shared for
/// as long as it has the file open, so the first of a job finds it free and starts the file afresh.
/// The other is held alone while writing, which also makes NFS show the file's true length.
class TimelineFile {
 public:
  /// Creates the file if it is missing, and changes nothing in it. All calls throw Error.
  explicit TimelineFile(std::string path);
  TimelineFile(const TimelineFile&) = delete;
  TimelineFile& operator=(const TimelineFile&) = delete;
  ~TimelineFile();

  /// Empties the array unless another process has joined and not closed.
  void join();
  /// `elements` each start with a comma. False if another process has kept the file for a second.
  bool append(std::string elements);

 private:
  bool try_lock(int byte, int type) const;
  bool lock_for_writing() const;
  bool write(const std::string& text, std::int64_t offset) const;
  [[noreturn]] void fail_with(int error) const;

  std::string path_;
  int descriptor_;
};

}  // namespace gradsum::ps
