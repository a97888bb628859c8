#pragma once

#include <gradsum/worker/run.h>

#include <cstdio>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/src/memory.h"
#include "ps/src/node/node.h"
#include "ps/src/node/roles.h"
#include "ps/src/sharing/shared_memory.h"
#include "worker/src/collectives/communicator.h"
#include "worker/src/launch/launcher.h"

namespace gradsum::detail {

/// The processes of a job, as seen from one of them.
class Ranks {
 public:
  virtual ~Ranks() = default;

  virtual ps::Roles roles() const = 0;
  /// How many ranks have this one's host and affinity mask, itself included.
  virtual int neighbours() const { return 1; }
  /// Whether a second thread may use the transport.
  virtual bool allows_threads() const { return true; }
  /// What errors call the shards, if standalone servers hold them and no rank does.
  virtual std::vector<std::string> remote_shards() const { return {}; }

  /// For a rank that has a server of its own and no worker, and so needs no node: serves the job,
  /// and returns the exit status.
  virtual std::optional<int> serve_alone() { return std::nullopt; }

  virtual ps::MessageTransport& transport() = 0;
  /// The memory that the transport can lend to others, if there are any.
  virtual std::optional<BufferPool> outgoing() const { return std::nullopt; }
  /// It serves `node` while it waits.
  virtual std::unique_ptr<Communicator> communicator(ps::Node& node) = 0;

  /// Serves `node` until every rank has called this and no message is in flight, so that all know
  /// of a failure. Does not return if the job has failed and some rank does not stop.
  virtual void finish(ps::Node& /*node*/) {}
};

/// A job of one process.
class Alone final : public Ranks {
 public:
  ps::Roles roles() const override { return {}; }
  bool allows_threads() const override { return false; }
  ps::MessageTransport& transport() override { return transport_; }
  std::unique_ptr<Communicator> communicator(ps::Node& /*node*/) override { return nullptr; }

 private:
  ps::LocalTransport transport_;
};

inline bool outlives_faults(const RunOptions& options) {
  return options.replicas > 1 || options.drop_workers;
}

/// What starts the lines that a rank prints.
inline std::string label_of(ps::Roles roles) {
  return roles.ranks == 1 ? "gradsum: " : "gradsum: rank " + std::to_string(roles.rank) + ": ";
}

inline std::function<void(const std::string&)> log_of(ps::Roles roles) {
  return [label = label_of(roles)](const std::string& line) {
    static_cast<void>(std::fprintf(stderr, "%s%s\n", label.c_str(), line.c_str()));
  };
}

inline std::shared_ptr<ps::SharedMemory> make_shared_memory(const RunOptions& options,
                                                            ps::Roles roles) {
  return std::make_shared<ps::SharedMemory>(options.shared_memory, log_of(roles));
}

/// Null if MPI joins this process to no other. Otherwise collective.
std::unique_ptr<Ranks> join_ranks(const RunOptions& options,
                                  const std::optional<Launcher>& launcher,
                                  const BufferPool& buffers);

/// How to start processes that join_ranks can join, as the end of an error message.
std::string mpi_launch_remedy();

}  // namespace gradsum::detail
