#include "tests/checkpoint/support.h"

#include <cstdlib>
#include <fstream>
#include <numeric>
#include <random>
#include <sstream>

#include <iostream>
#include "ps/src/system/secrets.h"
#include "tests/checkpoint/memory_files.h"
#include "worker/src/job.h"

namespace gradsum::test {

Cluster::Cluster(int shards, ps::ShardOptions options) {
  ps::ClientOptions client = {.timeout = std::chrono::seconds(60), .queue_bytes_max = 1 << 26};
  client.log = [](const std::string& line) { std::cerr << line << "\n"; };
  options.shards = shards;
  options.run = ps::random_id();
  // That disk is for one thread.
  options.save_thread = dynamic_cast<MemoryFiles*>(options.files.get()) == nullptr;
  for (options.shard = 0; options.shard < shards; ++options.shard) {
    shards_.emplace_back(options);
    client.shard_names.push_back("server " + std::to_string(options.shard));
  }
  node_.emplace(static_cast<ps::MessageTransport&>(*this), client, std::nullopt, "");
  worker_.emplace(std::make_shared<detail::Job>(detail::JobOptions{.shards = shards}, *node_, pool_,
                                                options.buffers, nullptr));
}

Cluster::~Cluster() = default;

void Cluster::send(ps::Message message) {
  auto& request = std::get<ps::Envelope<ps::Request>>(message);
  dead_ = dead_ || !delivers(request);
  if (dead_) return replies_.send(ps::Envelope<ps::Reply>{.body = ps::Abort{"killed"}});
  const int shard = std::exchange(request.peer, 0);
  ps::Shard::Outbox outbox;
  shards_[shard].handle(std::move(request), outbox);
  if (const auto& failure = shards_[shard].failure()) outbox = {{.body = ps::Abort{*failure}}};
  for (ps::Envelope<ps::Reply>& reply : outbox) {
    reply.peer = shard;
    replies_.send(std::move(reply));
  }
}

Scratch::Scratch() : path_(std::filesystem::temp_directory_path() / "gradsum-XXXXXX") {
  EXPECT_NE(mkdtemp(path_.data()), nullptr);
}

std::string read_file(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

Model::Model(Worker& worker, bool replicate) : worker_(worker) {
  const std::vector<Optimizer> optimizers = {Sgd{.lr = 0.1},
                                             Sgd{.lr = 0.1, .momentum = 0.9},
                                             Adagrad{.lr = 0.1, .lr_decay = 0.1},
                                             RowwiseAdagrad{.lr = 0.1},
                                             Adam{.lr = 0.1},
                                             Ftrl{.l1 = 0.01}};
  for (std::size_t i = 0; i < optimizers.size(); ++i) {
    tables_.push_back(
        worker.table({.name = "table " + std::to_string(i),
                      .dim = 3,
                      .rows = i % 2 == 0 ? std::optional<std::int64_t>(50) : std::nullopt,
                      .optimizer = optimizers[i],
                      .init = Normal{},
                      .seed = UINT64_MAX - i}));
  }
  parameters_.push_back(worker.parameter(
      {.name = "split", .shape = {3, 1500}, .optimizer = Adam{.lr = 0.1}, .init = Uniform{}}));
  parameters_.push_back(worker.parameter(
      {.name = "copied", .shape = {5}, .optimizer = Adam{.lr = 0.1}, .replicated = replicate}));
}

void Model::train(int steps) const {
  for (; steps > 0; --steps) {
    std::mt19937 random(worker_.steps());
    const auto draw = [&](std::size_t count) {
      Floats values(count);
      for (float& value : values) value = static_cast<float>(random() % 2001) / 1000 - 1;
      return values;
    };
    for (const Table& table : tables_) {
      Ids ids(8);
      for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random() % 50);
      table.push(ids, draw(24));
      if (worker_.steps() == 1) table.set_lr(0.03);
    }
    for (const Parameter& parameter : parameters_) {
      parameter.push(draw(parameter.options().shape.elements()));
      if (worker_.steps() == 1) parameter.set_lr(0.03);
    }
    worker_.step();
  }
}

Floats Model::values() const {
  Ids ids(50);
  std::iota(ids.begin(), ids.end(), 0);
  Floats all;
  const auto add = [&](const Floats& more) { all.insert(all.end(), more.begin(), more.end()); };
  for (const Table& table : tables_) add(rows(table, ids));
  for (const Parameter& parameter : parameters_) add(parameter.pull().to_vector<float>());
  return all;
}

}  // namespace gradsum::test
