#pragma once

#include <gradsum/core/tensor.h>
#include <gradsum/ps/table_options.h>

#include <optional>
#include <span>
#include <vector>

#include "ps/src/server/catalog.h"

namespace gradsum::detail {

class Job;

/// A worker's copies of the replicated parameters. They are kept by the servers' own code, and
/// every worker applies the same sums, so all hold the bits that a server would.
class Replicas {
 public:
  Replicas(ThreadPool& pool, const BufferPool& buffers);
  Replicas(const Replicas&) = delete;
  Replicas& operator=(const Replicas&) = delete;

  /// Returns its number among the replicas.
  std::uint32_t declare(const ParameterOptions& options);
  ps::Array<float> pull(std::uint32_t number);
  /// Collective, unless there are no replicas. `updates` are this worker's, numbered as by declare.
  void step(Job& job, std::span<const ps::Update> updates);

 private:
  ps::ShardOptions options_;
  ps::Catalog catalog_;
  std::vector<ParameterOptions> declared_;
};

}  // namespace gradsum::detail
