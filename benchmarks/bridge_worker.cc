#include <gradsum/gradsum.h>

#include "benchmarks/bridge.h"

namespace gradsum::bench {

struct Training {
  Worker& worker;
  Table table;
};

extern "C" {

/// Calls `body` in a job with one array table, which starts at zero and learns by Adagrad.
const char* with_table(int threads, std::int32_t rows, std::int32_t dim, double lr,
                       void (*body)(Training*)) {
  const TableOptions options = {
      .name = "table", .dim = dim, .rows = rows, .optimizer = Adagrad{lr}};
  return guarded([&] {
    const int status = run({.threads = threads}, [&](Worker& worker) {
      Training training = {worker, worker.table(options)};
      body(&training);
    });
    if (status != 0) throw Error("run: the job failed");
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
}
}  // namespace gradsum::bench
