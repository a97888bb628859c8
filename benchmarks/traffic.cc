// What the hot-row cache and the 16-bit wire save on the standard batch, counted in the messages of
// a worker and its shard. Nothing is timed. docs/traffic.md explains the figures.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "tests/worker/watched_job.h"

namespace gradsum::bench {
namespace {

constexpr std::int64_t table_rows = 4'000'000;
constexpr std::size_t batch_ids = std::size_t{4096} * 26;
constexpr std::size_t steps_max = 303;

using Batch = std::vector<std::int64_t>;
using Stream = std::span<const Batch>;

/// Zipf(1.05) over the rows, scattered.
std::vector<Batch> draw_batches() {
  std::mt19937_64 random(0);
  std::vector<double> weights(table_rows);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    weights[i] = std::pow(static_cast<double>(i + 1), -1.05);
  }
  std::discrete_distribution<std::size_t> ranks(weights.begin(), weights.end());
  Batch rows(table_rows);
  std::iota(rows.begin(), rows.end(), 0);
  std::ranges::shuffle(rows, random);
  std::vector<Batch> batches(steps_max, Batch(batch_ids));
  for (Batch& batch : batches) std::ranges::generate(batch, [&] { return rows[ranks(random)]; });
  return batches;
}

/// Of a pull, a push and a step for each batch.
test::Traffic measure(Stream stream, const std::string& consistency, TableOptions options) {
  options.name = std::string("items");
  options.rows = table_rows;
  options.optimizer = Adagrad{0.1};
  test::WatchedJob job(consistency);
  const Table table = job.worker.table(options);
  const std::vector<float> gradients(batch_ids * static_cast<std::size_t>(options.dim), 0.25F);
  job.take_traffic();
  for (const Batch& ids : stream) {
    static_cast<void>(table.pull(ids));
    table.push(ids, gradients);
    job.worker.step();
  }
  job.worker.close();
  return job.take_traffic();
}

/// Rows pulled and pushed, if an id that comes at step t then costs nothing before step next(t).
template <class Next>
std::int64_t count_rows(Stream stream, const Next& next) {
  std::vector<std::size_t> covered(table_rows);
  std::int64_t rows = 0;
  for (std::size_t step = 0; step < stream.size(); ++step) {
    for (const std::int64_t id : stream[step]) {
      if (step < covered[id]) continue;
      covered[id] = next(step);
      rows += 2;
    }
  }
  return rows;
}

void report_cache(Stream all) {
  fmt::print(
      "| Bound | Steps | No cache | `cache_rows` 10,000 | 100,000 | 2,000,000 | Best | Floor |\n"
      "|---|---|---|---|---|---|---|---|\n");
  for (const std::size_t slack : {4, 16, 100}) {
    const std::size_t window = slack + 1;
    const Stream stream = all.first(all.size() / window * window);
    const std::string consistency = fmt::format("stale:{}", slack);
    const auto rows_with = [&](std::int64_t cache_rows) {
      const test::Traffic traffic =
          measure(stream, consistency, {.dim = 1, .cache_rows = cache_rows});
      return traffic.rows_pulled + traffic.rows_pushed;
    };
    const std::int64_t plain = rows_with(0);
    fmt::print("| `{}` | {} | {} |", consistency, stream.size(), plain / std::ssize(stream));
    for (const std::int64_t rows :
         {rows_with(10'000), rows_with(100'000), rows_with(2'000'000),
          count_rows(stream, [&](std::size_t step) { return (step / window + 1) * window; }),
          count_rows(stream, [&](std::size_t step) { return step + window; })}) {
      fmt::print(" {:.1f}% |", 100.0 * static_cast<double>(rows) / static_cast<double>(plain));
    }
    fmt::print("\n");
  }
}

void report_wire(Stream stream) {
  fmt::print("\n| `wire` | Bytes a step | Share |\n|---|---|---|\n");
  std::int64_t plain = 0;
  for (const DType wire : {DType::float32, DType::bfloat16, DType::float16}) {
    const std::int64_t bytes = measure(stream, "sync", {.dim = 32, .wire = wire}).bytes;
    plain = std::max(plain, bytes);
    fmt::print("| {} | {} | {:.1f}% |\n", to_string(wire), bytes / std::ssize(stream),
               100.0 * static_cast<double>(bytes) / static_cast<double>(plain));
  }
}

}  // namespace
}  // namespace gradsum::bench

int main() try {
  const std::vector<gradsum::bench::Batch> batches = gradsum::bench::draw_batches();
  gradsum::bench::report_cache(batches);
  gradsum::bench::report_wire(std::span(batches).first(10));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
