// A table that looks ahead beside a twin that does not: every pull must give the same bits.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <deque>
#include <random>
#include <semaphore>
#include <thread>

#include "tests/tcp/support.h"

namespace gradsum::test {
namespace {

/// What all workers of a job agree on.
struct Plan {
  static constexpr int steps = 12;

  explicit Plan(unsigned given) : seed(given) {
    std::mt19937 random(seed);
    workers = 1 + static_cast<int>(seed % 4);
    // Large batches go in pieces, through the helper thread and ahead of their step.
    const bool is_large = seed % 5 == 0;
    height = is_large ? 30'000 : 300;
    ids_max = is_large ? 24'000 : 200;
    table = {.dim = is_large ? 64 : 1 + static_cast<std::int64_t>(random() % 20),
             .optimizer = Adagrad{.lr = 0.5},
             .init = Constant{0.25},
             .reduce = random() % 2 == 0 ? Reduce::sum : Reduce::mean};
    if (random() % 2 == 0) table.rows = height;
    if (random() % 2 == 0) table.min_count = 2;
    if (random() % 2 == 0) table.evict_after_steps = 1 + random() % 3;
    if (random() % 4 == 0) table.wire = DType::float16;
    assign_at = static_cast<int>(random() % steps);
    save_at = static_cast<int>(random() % steps);
    load_at = save_at + 1 + static_cast<int>(random() % 4);
  }

  unsigned seed;
  int workers = 1;
  std::int64_t height = 0;
  std::size_t ids_max = 0;
  TableOptions table;
  int assign_at = 0;
  int save_at = 0;
  int load_at = 0;
};

class Twins {
 public:
  Twins(Worker& worker, const Plan& plan)
      : worker_(worker),
        plan_(plan),
        ahead_(declare("ahead")),
        plain_(declare("plain")),
        random_(plan.seed * 4 + worker.rank()) {}

  /// `between` comes after each step, while the next batches are fetched already.
  void train(const std::string& folder, const std::function<void(int)>& between) {
    for (int step = 0; step < Plan::steps; ++step) {
      while (coming_.size() < 2 + random_() % 6 / 2) look_ahead();
      const Batch batch = std::move(coming_.front());
      coming_.pop_front();
      Floats rows = pull(batch);
      ASSERT_TRUE(std::ranges::equal(std::as_bytes(std::span(rows)),
                                     std::as_bytes(std::span<const float>(plain_pull(batch.ids)))))
          << "seed " << plan_.seed << ", step " << step << ", worker " << worker_.rank();
      // The helper thread gets its turn or not.
      if (random_() % 2 == 0) std::this_thread::sleep_for(1ms);
      for (float& value : rows) value = std::sin(100 * value + static_cast<float>(random_() % 7));
      for (int push = random_() % 5 == 0 ? 2 : 1; push > 0; --push) {
        ahead_.push(batch.ids, rows);
        plain_.push(batch.ids, rows);
      }
      worker_.step();
      if (step == plan_.assign_at) assign();
      if (step == plan_.save_at) worker_.save(folder);
      if (step == plan_.load_at) worker_.load(folder);
      between(step);
    }
  }

 private:
  struct Batch {
    Ids ids;
    Lookup lookup;
  };

  Table declare(const char* name) const {
    TableOptions options = plan_.table;
    options.name = name;
    return worker_.table(options);
  }

  Ids draw() {
    Ids ids(random_() % 8 == 0 ? 0 : plan_.ids_max - random_() % (plan_.ids_max / 2));
    for (std::int64_t& id : ids)
      id = static_cast<std::int64_t>(random_() % (1 + random_() % plan_.height));
    return ids;
  }

  void look_ahead() {
    if (random_() % 8 == 0) ahead_.prefetch(draw());  // It is never pulled.
    Ids ids = draw();
    const Lookup lookup = ahead_.prefetch(ids);
    coming_.push_back({std::move(ids), lookup});
  }

  Floats pull(const Batch& batch) {
    if (random_() % 3 == 0) return worker_.pull({{ahead_, batch.lookup}})[0].to_vector<float>();
    return (random_() % 2 == 0 ? ahead_.pull(batch.lookup) : ahead_.pull(batch.ids))
        .to_vector<float>();
  }

  /// With one more id, so that the twin's push cannot use what its pull has found.
  Floats plain_pull(Ids ids) const {
    ids.push_back(0);
    Floats values = rows(plain_, ids);
    values.resize(values.size() - plan_.table.dim);
    return values;
  }

  void assign() {
    // The others have pulled nothing since the step.
    if (worker_.rank() == plan_.workers - 1) {
      const Ids ids = draw();
      const Floats values(ids.size() * plan_.table.dim, 3);
      ahead_.assign(ids, values);
      plain_.assign(ids, values);
    }
    barrier(worker_);
  }

  Worker& worker_;
  const Plan& plan_;
  Table ahead_;
  Table plain_;
  std::mt19937 random_;
  std::deque<Batch> coming_;
};

// GRADSUM_SEEDS is their number.
TEST(LookAhead, GivesTheBitsOfPlainPullsOnOneToFourWorkers) {
  const Scratch scratch;
  const ServerProcess server({"--shards", "2", "--threads", "4", "--checkpoint", scratch.path("")});
  const char* seeds = std::getenv("GRADSUM_SEEDS");
  for (unsigned seed = 0; seed < (seeds != nullptr ? std::stoul(seeds)
                                  : is_sanitized   ? 8
                                                   : 20);
       ++seed) {
    const Plan plan(seed);
    run_job({.servers = {server.address()},
             .size = plan.workers,
             .timeout_ms = 20'000,
             .shared_memory = seed % 3 != 2},
            [&](Worker& worker) { Twins(worker, plan).train(std::to_string(seed), [](int) {}); });
  }
}

TEST(LookAhead, GivesThemTooAfterAServerIsLostOrReplaced) {
  for (const unsigned seed : {1, 2, 3, 4, 5}) {
    const Scratch scratch;
    Fleet fleet(2, {"--checkpoint", scratch.path("")});
    Plan plan(seed);
    plan.load_at = Plan::steps;  // Right after a load, a shard has no backup.
    // Servers die with the thread that has started them, so this one replaces them.
    std::binary_semaphore asked(0);
    std::binary_semaphore done(0);
    const std::jthread job([&] {
      run_job({.servers = fleet.addresses(), .size = plan.workers, .replicas = 2},
              [&](Worker& worker) {
                Twins(worker, plan).train("saved", [&](int step) {
                  if (step % 4 != 2) return;
                  if (worker.rank() == 0) {
                    asked.release();
                    done.acquire();
                  }
                  barrier(worker);
                });
              });
    });
    for (int fault = 0; fault < Plan::steps / 4 && asked.try_acquire_for(20s); ++fault) {
      fleet.replace(fault % 2);
      done.release();
    }
  }
}

}  // namespace
}  // namespace gradsum::test
