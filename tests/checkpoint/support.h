#pragma once

#include <deque>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "ps/src/node/node.h"
#include "tests/worker/rows.h"

namespace gradsum::test {

/// A job of one worker and several shards on one thread, with the shards' options in the test's
/// hands.
class Cluster final : private ps::MessageTransport {
 public:
  Cluster(int shards, ps::ShardOptions options);
  ~Cluster() override;

  Worker& worker() { return *worker_; }
  ps::Shard& shard(int index) { return shards_[index]; }

  /// Asked before each request goes to its shard. With false the worker dies there, so that its
  /// call throws.
  std::function<bool(const ps::Envelope<ps::Request>&)> delivers = [](const auto& /*request*/) {
    return true;
  };

 private:
  void send(ps::Message message) override;
  std::optional<ps::Message> receive() override { return replies_.receive(); }
  bool busy() const override { return replies_.busy(); }

  bool dead_ = false;
  ThreadPool pool_{1};
  std::deque<ps::Shard> shards_;
  ps::LocalTransport replies_;
  std::optional<ps::Node> node_;
  std::optional<Worker> worker_;
};

/// A new folder that goes with the object.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

std::string read_file(const std::string& path);

/// A table for each optimizer, hashed and not, and parameters that are split and replicated.
class Model {
 public:
  explicit Model(Worker& worker, bool replicate = true);

  /// Steps whose pushes and rates depend only on the step's number.
  void train(int steps) const;
  /// Everything that can be pulled, rows that were never pushed included.
  Floats values() const;

 private:
  Worker& worker_;
  std::vector<Table> tables_;
  std::vector<Parameter> parameters_;
};

}  // namespace gradsum::test
