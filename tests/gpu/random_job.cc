#include "tests/gpu/random_job.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <random>

namespace gradsum::test {
namespace {

/// Where the tables are.
struct Place {
  bool on_gpu = false;
  std::optional<std::int64_t> bytes_max{};
};

/// All that a worker has read.
struct Trace {
  std::vector<std::vector<float>> rows;
  std::vector<std::vector<std::int64_t>> numbers;
};

constexpr int steps = 12;

class RandomJob {
 public:
  RandomJob(std::uint64_t seed, Worker& worker, Trace& trace)
      : worker_(worker), trace_(trace), shared_(seed), own_(seed * 8 + 1 + worker.rank()) {}

  /// Before or after a load.
  void declare(const Place& place) {
    for (TableOptions options : all_options_) {
      if (place.on_gpu) options.device = gpu_;
      options.device_bytes_max = place.bytes_max;
      tables_.push_back(worker_.table(options));
    }
  }

  /// Steps `first` up to `end`, whose choices depend only on their numbers.
  void train(int first, int end, const std::string& folder) {
    const std::uint64_t shared_seed = shared_();
    const std::uint64_t own_seed = own_();
    for (int step = first; step < end; ++step) {
      shared_.seed(shared_seed + step);
      own_.seed(own_seed + step);
      // Later workers leave sooner, with a push that no step follows.
      const bool leaves = end == steps && shared_seed % 2 == 0 && step == end - worker_.rank();
      if (shared_() % 6 == 0 && step < end - 3) assign_and_erase();
      pull_and_push();
      if (leaves) return;
      if (own_() % 8 == 0) tables_[0].set_lr(0.01 * static_cast<double>(1 + own_() % 4));
      worker_.step();
      if (step < end - 3 && shared_() % 3 == 0) read_stored();
      if (end < steps && (step == end - 1 || shared_() % 2 == 0))
        worker_.save(folder, {.incremental = true});
    }
  }

 private:
  std::vector<TableOptions> draw_options() {
    const std::array<Optimizer, 7> optimizers = {
        Sgd{0.1},
        Sgd{.lr = 0.05, .momentum = 0.9, .weight_decay = 0.01, .nesterov = true},
        Adagrad{.lr = 0.1, .lr_decay = 0.1, .initial_accumulator_value = 0.5},
        RowwiseAdagrad{.lr = 0.1, .weight_decay = 0.01, .initial_accumulator_value = 0.25},
        Adam{0.05},
        Adam{.lr = 0.05, .weight_decay = 0.1, .decoupled_weight_decay = true},
        Ftrl{.lr = 0.1, .l1 = 0.1, .l2 = 0.1, .initial_accumulator_value = 0.1}};
    const std::array<Initializer, 4> inits = {Zeros{}, Constant{0.5}, Uniform{-1, 2}, Normal{1, 2}};
    std::vector<TableOptions> all;
    for (const char* name : {"a", "b"}) {
      all.push_back({.name = name,
                     .dim = std::array{1, 3, 8, 20}.at(shared_() % 4),
                     .rows = shared_() % 2 == 0 ? std::optional(300) : std::nullopt,
                     .optimizer = optimizers.at(shared_() % optimizers.size()),
                     .init = inits.at(shared_() % inits.size()),
                     .reduce = shared_() % 2 == 0 ? Reduce::sum : Reduce::mean,
                     .seed = shared_(),
                     .min_count = std::array{1, 1, 2, 5}.at(shared_() % 4),
                     .evict_after_steps =
                         shared_() % 3 == 0 ? std::optional(1 + shared_() % 3) : std::nullopt});
    }
    return all;
  }

  /// Skewed, and for a table without a height spread over all 64 bits.
  Tensor draw_ids(const Table& table) {
    std::vector<std::int64_t> ids(2 * std::array{0, 1, 20, 150}.at(own_() % 4));
    for (std::int64_t& id : ids) {
      const std::uint64_t small = own_() % (1 + own_() % (1 + own_() % 300));
      id = static_cast<std::int64_t>(table.options().rows ? small : small * 0x9e3779b97f4a7c15ULL);
    }
    const Tensor batch = Tensor::from(ids, {std::ssize(ids) / 2, 2});
    return own_() % 4 == 0 ? batch : batch.to(gpu_);
  }

  /// A column's values have one sign, so that no sum cancels and magnifies its rounding.
  Tensor draw_rows(const Table& table, const Tensor& ids) {
    const std::int64_t dim = table.options().dim;
    std::vector<float> values(ids.size() * dim);
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = std::uniform_real_distribution(0.01F, 0.1F)(own_) * (i % dim % 2 == 0 ? 1 : -1);
    return Tensor::from(values, {ids.shape()[0], 2, dim}).to(ids.device());
  }

  void note(const Tensor& ids, const Tensor& rows) {
    EXPECT_EQ(rows.device(), ids.device());
    trace_.rows.push_back(rows.to_vector<float>());
  }

  void pull_and_push() {
    const std::array ids = {draw_ids(tables_[0]), draw_ids(tables_[1])};
    const std::array lookups = {tables_[0].prefetch(ids[0]), tables_[1].lookup(ids[1])};
    if (shared_() % 2 == 0) {
      const std::vector<Tensor> rows =
          worker_.pull({{tables_[0], lookups[0]}, {tables_[1], ids[1]}});
      for (const int i : {0, 1}) note(ids[i], rows[i]);
    } else {
      for (const int i : {0, 1}) note(ids[i], tables_[i].pull(lookups[i]));
    }
    // The others have no part in these.
    if (own_() % 4 == 0) note(ids[1], tables_[1].pull(ids[1]));
    if (own_() % 4 == 0) tables_[1].prefetch(draw_ids(tables_[1]));
    for (const int i : {0, 1}) {
      if (own_() % 5 != 0) tables_[i].push(lookups[i], draw_rows(tables_[i], ids[i]));
      for (int more = std::array{0, 0, 0, 0, 0, 1, 2, 18}.at(own_() % 8); more > 0; --more) {
        const Tensor other = draw_ids(tables_[i]);
        tables_[i].push(other, draw_rows(tables_[i], other));
      }
    }
  }

  void assign_and_erase() {
    const Tensor ids = draw_ids(tables_[0]);
    const Tensor rows = draw_rows(tables_[0], ids);
    static_cast<void>(worker_.allreduce(std::vector<Tensor>()));
    if (worker_.rank() == 0) tables_[0].assign(ids, rows);
    tables_[1].erase(draw_ids(tables_[1]));
    static_cast<void>(worker_.allreduce(std::vector<Tensor>()));
  }

  void read_stored() {
    for (const Table& table : tables_) {
      trace_.numbers.push_back(table.stored_ids());
      const Tensor ids = draw_ids(table);
      note(ids, table.pull_stored(ids));
    }
    const Counters counters = worker_.counters();
    for (const TableCounters& each : counters.tables)
      trace_.numbers.push_back({each.pulled_distinct, each.pushed_ids, each.pushed_distinct});
    for (const ShardCounters& shard : counters.shards) {
      for (const PartCounters& part : shard.tables)
        trace_.numbers.push_back({part.rows, part.waiting_ids, part.evicted_rows});
    }
    static_cast<void>(worker_.allreduce(std::vector<Tensor>()));
  }

  Worker& worker_;
  Trace& trace_;
  Device gpu_ = worker_.cuda();
  /// The first makes the same choices on all workers.
  std::mt19937_64 shared_;
  std::mt19937_64 own_;
  std::vector<TableOptions> all_options_ = draw_options();
  std::vector<Table> tables_;
};

Trace run_twice(std::uint64_t seed, const std::array<Place, 2>& places, const std::string& folder,
                const StartJob& start) {
  Trace trace;
  const int first = start([&](Worker& worker) {
    RandomJob job(seed, worker, trace);
    job.declare(places[0]);
    job.train(0, steps / 2, folder);
  });
  const int second = start([&](Worker& worker) {
    RandomJob job(seed, worker, trace);
    if (seed % 2 == 0) job.declare(places[1]);
    worker.load(folder);
    if (seed % 2 == 1) job.declare(places[1]);
    job.train(steps / 2, steps, folder);
  });
  EXPECT_EQ(first | second, 0);
  return trace;
}

/// With a `tolerance` of 0, the same bits.
void expect_trace(const Trace& got, const Trace& expected, float tolerance) {
  EXPECT_EQ(got.numbers, expected.numbers);
  ASSERT_EQ(got.rows.size(), expected.rows.size());
  for (std::size_t read = 0; read < got.rows.size(); ++read) {
    ASSERT_EQ(got.rows[read].size(), expected.rows[read].size());
    for (std::size_t i = 0; i < got.rows[read].size(); ++i) {
      const float a = got.rows[read][i];
      const float b = expected.rows[read][i];
      const bool agree = tolerance == 0 ? std::memcmp(&a, &b, sizeof a) == 0
                                        : std::abs(a - b) <= tolerance * (1 + std::abs(b));
      ASSERT_TRUE(agree) << "read " << read << ", value " << i << ": " << a << " against " << b;
    }
  }
}

}  // namespace

void expect_gpu_tables_agree(std::uint64_t seed, const std::string& folder, const StartJob& start) {
  SCOPED_TRACE("seed " + std::to_string(seed));
  int runs = 0;
  const auto trace_with = [&](const Place& first, const Place& second) {
    return run_twice(seed, {first, second},
                     folder + "/" + std::to_string(seed) + "-" + std::to_string(++runs), start);
  };
  const Place host;
  const Place gpu = {true};
  const Trace on_host = trace_with(host, host);
  const Trace on_gpu = trace_with(gpu, gpu);
  expect_trace(on_gpu, on_host, 1e-5F);
  expect_trace(trace_with({true, 0}, {true, 400}), on_gpu, 0);
  expect_trace(trace_with({true, 2000}, {true, 16}), on_gpu, 0);
  expect_trace(seed % 4 < 2 ? trace_with(host, gpu) : trace_with({true, 1000}, host), on_host,
               1e-5F);
}

std::uint64_t seed_count(std::uint64_t usual) {
  const char* setting = std::getenv("GRADSUM_SEEDS");
  return setting != nullptr ? std::stoull(setting) : usual;
}

ScratchFolder::ScratchFolder() : path_(testing::TempDir() + "gradsum-gpu-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw Error("cannot make " + path_);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace gradsum::test
