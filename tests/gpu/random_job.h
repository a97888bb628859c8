#pragma once

#include <gradsum/gradsum.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace gradsum::test {

/// Runs `function` on each worker of a new job, and returns its status.
using StartJob = std::function<int(const std::function<void(Worker&)>& function)>;

/// Runs one random job several times: with its tables on the host, on the GPU with room for all
/// rows, for some and for none, and moving between those through checkpoints in `folder`. All that
/// it reads on the GPU must be the host's to rounding, and the same bits for any room. Every worker
/// calls it, with the same seed.
void expect_gpu_tables_agree(std::uint64_t seed, const std::string& folder, const StartJob& start);

/// GRADSUM_SEEDS, or else `usual`.
std::uint64_t seed_count(std::uint64_t usual);

/// A new one, which is removed with this object.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace gradsum::test
