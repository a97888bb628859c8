#include <gradsum/gradsum.h>

#include "benchmarks/bridge.h"

namespace gradsum::bench {

struct Training {
  Worker& worker;
  Table table;
};

void run_or_throw(int threads, const std::function<void(Worker&)>& function) {
  if (run({.threads = threads}, function) != 0) throw Error("run: the job failed");
}

extern "C" {

/// Calls `body` in a job with one array table, which starts at zero and learns by Adagrad.
const char* with_table(int threads, std::int32_t rows, std::int32_t dim, double lr,
                       void (*body)(Training*)) {
  const TableOptions options = {
      .name = "table", .dim = dim, .rows = rows, .optimizer = Adagrad{lr}};
  return guarded([&] {
    run_or_throw(threads, [&](Worker& worker) {
      Training training = {worker, worker.table(options)};
      body(&training);
    });
  });
}

const char* run_step(Training* training, const Array* ids, const Array* gradients, Array* rows) {
  return guarded([&] {
    const Tensor pulled = training->table.pull(ids->tensor());
    training->table.push(ids->tensor(), gradients->tensor());
    training->worker.step();
    *rows = Array::of(pulled);
  });
}

const char* with_worker(int threads, void (*body)(Worker*)) {
  return guarded([&] { run_or_throw(threads, [&](Worker& worker) { body(&worker); }); });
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
