#include <dlfcn.h>
#include <gradsum/gradsum.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <sstream>
#include <thread>

#include "benchmarks/bridge.h"
#include "benchmarks/stopwatch.h"

namespace gradsum::bench {

struct Training {
  Worker& worker;
  std::vector<Table> tables{};
  // Members, so that the benchmark itself allocates nothing in a step.
  std::vector<Tensor> ids{};
  /// Those of the batch after, if the step looks ahead.
  std::vector<Tensor> next_ids{};
  std::vector<Tensor> gradients{};
  /// What was fetched ahead in this step, and in the one before.
  std::vector<Lookup> ahead{};
  std::vector<Lookup> current{};
  std::vector<Future> pulls{};
  std::vector<Tensor> rows{};
};

/// The StepFigures of job.py.
struct StepFigures {
  double pull_ms;
  double prefetch_ms;
  double push_ms;
  double step_ms;
  double allocations;
  double allocated_bytes;
};

namespace {

/// Zeros unless heap_counter.cc is preloaded.
std::array<std::int64_t, 2> heap_totals() {
  static const auto read =
      reinterpret_cast<void (*)(std::int64_t*)>(dlsym(RTLD_DEFAULT, "read_heap_counter"));
  std::array<std::int64_t, 2> totals{};
  if (read != nullptr) read(totals.data());
  return totals;
}

void split(const Tensor& whole, std::int64_t count, std::vector<Tensor>& parts) {
  const std::int64_t length = whole.shape()[0];
  parts.clear();
  for (std::int64_t i = 0; i < count; ++i) {
    parts.push_back(whole.slice(0, length * i / count, length * (i + 1) / count));
  }
}

StepFigures step(Training& training, double sleep_ms) {
  auto& [worker, tables, ids, next_ids, gradients, ahead, current, pulls, rows] = training;
  StepFigures figures{};
  const auto before = heap_totals();
  Stopwatch watch;
  current.clear();
  current.swap(ahead);
  const auto ids_of = [&training](std::size_t i) {
    return training.current.empty() ? IdView(training.ids[i]) : IdView(training.current[i]);
  };
  for (std::size_t i = 0; i < tables.size(); ++i) pulls.push_back(tables[i].pull_async(ids_of(i)));
  figures.pull_ms = watch.lap_ms();
  for (std::size_t i = 0; i < next_ids.size(); ++i)
    ahead.push_back(tables[i].prefetch(next_ids[i]));
  figures.prefetch_ms = watch.lap_ms();
  for (const Future& pull : pulls) rows.push_back(pull.get());
  pulls.clear();
  figures.pull_ms += watch.lap_ms();
  if (sleep_ms > 0) {
    std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(sleep_ms));
    watch.lap_ms();
  }
  for (std::size_t i = 0; i < tables.size(); ++i) tables[i].push(ids_of(i), gradients[i]);
  figures.push_ms = watch.lap_ms();
  worker.step();
  figures.step_ms = watch.lap_ms();
  const auto after = heap_totals();
  figures.allocations = static_cast<double>(after[0] - before[0]);
  figures.allocated_bytes = static_cast<double>(after[1] - before[1]);
  return figures;
}

}  // namespace

extern "C" {

const char* with_worker(int threads, int servers, int shares, void (*body)(Worker*)) {
  return guarded([&] {
    const RunOptions options = {
        .servers = servers, .threads = threads, .shared_memory = shares != 0};
    if (run(options, [&](Worker& worker) { body(&worker); }) != 0) {
      throw Error("run: the job failed");
    }
  });
}

/// `servers` are separated by spaces.
const char* with_connection(int threads, const char* servers, int replicas, int rank, int size,
                            void (*body)(Worker*)) {
  return guarded([&] {
    ConnectOptions options = {.rank = rank, .size = size, .threads = threads, .replicas = replicas};
    // The servers are this job's own, so any name will do.
    options.job = "benchmark";
    std::istringstream words(servers);
    for (std::string address; words >> address;) options.servers.push_back(address);
    Worker worker = connect(options);
    body(&worker);
    worker.close();
  });
}

/// The tables start at zero and learn by Adagrad. With 0 `rows` they are hash tables.
const char* with_tables(Worker* worker, int count, int rows, int dim, double lr,
                        void (*body)(Training*)) {
  return guarded([&] {
    Training training = {*worker};
    for (int i = 0; i < count; ++i) {
      TableOptions options = {.name = std::to_string(i), .dim = dim, .optimizer = Adagrad{lr}};
      if (rows > 0) options.rows = rows;
      training.tables.push_back(worker->table(options));
    }
    body(&training);
  });
}

/// Each table takes an equal share of the batch. `rows` receives those of the first. `next_ids` are
/// fetched ahead, unless there are none, and must be the next call's `ids`.
/// The sleep stands for a model, and is not timed.
const char* time_step(Training* training, const Array* ids, const Array* next_ids,
                      const Array* gradients, double sleep_ms, StepFigures* figures, Array* rows) {
  return guarded([&] {
    split(ids->tensor(), std::ssize(training->tables), training->ids);
    split(gradients->tensor(), std::ssize(training->tables), training->gradients);
    split(next_ids->tensor(), next_ids->sizes[0] > 0 ? std::ssize(training->tables) : 0,
          training->next_ids);
    *figures = step(*training, sleep_ms);
    *rows = Array::of(training->rows[0]);
    training->rows.clear();
  });
}

/// Pulls the ids one at a time, and gives the mean time of a pull.
const char* time_pulls(Training* training, const Array* ids, const Array* rows, double* ms) {
  return guarded([&] {
    const Tensor all = ids->tensor();
    const Table& table = training->tables[0];
    const std::int64_t dim = table.options().dim;
    auto* out = static_cast<float*>(rows->data);
    Stopwatch watch;
    for (const std::int64_t id : std::span(all.data<const std::int64_t>(), all.size())) {
      out = std::copy_n(table.pull({id}).data<const float>(), dim, out);
    }
    *ms = watch.lap_ms() / static_cast<double>(all.size());
  });
}

/// A step of a parameter that starts at zero and learns by SGD at a rate of 1.
const char* time_dense_step(Worker* worker, const Array* gradient, StepFigures* figures,
                            Array* values) {
  return guarded([&] {
    const Tensor pushed = gradient->tensor();
    const Parameter parameter =
        worker->parameter({.name = "dense", .shape = pushed.shape(), .optimizer = Sgd{1}});
    Stopwatch watch;
    parameter.push(pushed);
    figures->push_ms = watch.lap_ms();
    worker->step();
    figures->step_ms = watch.lap_ms();
    const Tensor pulled = parameter.pull();
    figures->pull_ms = watch.lap_ms();
    *values = Array::of(pulled);
  });
}

const char* run_allreduce(Worker* worker, const Array* ids, const Array* values, std::int32_t rows,
                          Array* distinct, Array* sums) {
  return guarded([&] {
    const IndexedSlices result = worker->allreduce({ids->tensor(), values->tensor(), rows});
    *distinct = Array::of(result.ids());
    *sums = Array::of(result.values());
  });
}
}
}  // namespace gradsum::bench
