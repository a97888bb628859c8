#pragma once

#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <string>

#include "tests/checkpoint/support.h"

namespace gradsum::test {

using RowsById = std::map<std::int64_t, Floats>;

/// Fails the test if an id comes twice.
inline RowsById scanned(Scan scan) {
  RowsById found;
  for (const auto& [ids, values] : scan) {
    for (std::int64_t i = 0; i < ids.size(); ++i) {
      const Floats row = values.slice(0, i, i + 1).to_vector<float>();
      EXPECT_TRUE(found.emplace(ids.data<std::int64_t>()[i], row).second);
    }
  }
  return found;
}

/// Jobs on changing numbers of shards, each of which resumes the last and saves increments of a
/// table with random options, beside a second table and a parameter.
struct RandomFolder {
  static constexpr std::int64_t ids_max = 60;

  /// What a checkpoint should hold.
  struct Saved {
    std::string path;
    Floats rows;
    Ids stored;
    Floats parameter;
  };

  RandomFolder(unsigned seed, const std::shared_ptr<ps::FileSystem>& files, std::string folder)
      : random(seed), path(std::move(folder)) {
    const std::array<Optimizer, 3> optimizers = {Sgd{0.5}, RowwiseAdagrad{0.5}, Adam{0.5}};
    options.optimizer = optimizers.at(random() % 3);
    options.min_count = random() % 2 == 0 ? 1 : 3;
    if (random() % 2 == 0) options.rows = random() % 2 == 0 ? ids_max : 1'000'000;
    if (random() % 2 == 0) options.evict_after_steps = 2 + random() % 4;
    if (random() % 3 == 0) options.storage = DType::bfloat16;
    if (random() % 3 == 0) options.wire = DType::float16;
    for (int job = 0; job < 2; ++job) {
      Cluster cluster(1 + static_cast<int>(random() % 3), {.files = files});
      Worker& worker = cluster.worker();
      if (job > 0) worker.load(path);
      for (int save = 0; save < 2; ++save) {
        train(worker, random() % 1000, 2);
        worker.save(path, {.incremental = true, .keep = 9, .metadata = "text"});
        const Table table = worker.table(options);
        saved.push_back({worker.find_checkpoint(path).value().path, rows(table, all_ids()),
                         table.stored_ids(), parameter(worker).pull().to_vector<float>()});
      }
    }
  }

  static Ids all_ids() {
    Ids ids(ids_max);
    std::iota(ids.begin(), ids.end(), 0);
    return ids;
  }

  static Parameter parameter(Worker& worker) {
    return worker.parameter({.name = "p", .shape = {5}, .optimizer = Adam{0.5}});
  }

  void train(Worker& worker, std::uint64_t seed, int steps) const {
    std::mt19937 draw(seed);
    const Table table = worker.table(options);
    const Table other = worker.table({.name = "t.rows", .dim = 3, .optimizer = Adagrad{}});
    for (; steps > 0; --steps) {
      Ids ids(30);
      for (std::int64_t& id : ids) id = static_cast<std::int64_t>(draw() % (1 + draw() % ids_max));
      Floats gradients(90);
      for (float& value : gradients) value = static_cast<float>(draw() % 200) / 64 - 1;
      table.push(ids, gradients);
      other.push(ids, gradients);
      parameter(worker).push(std::span(gradients).first(5));
      worker.step();
    }
  }

  std::mt19937 random;
  std::string path;
  TableOptions options = {.name = "t", .dim = 3, .init = Normal{}, .seed = 5};
  std::vector<Saved> saved;
};

}  // namespace gradsum::test
