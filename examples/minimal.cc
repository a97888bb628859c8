// Learns one number for each of three ids: mpirun -np 3 build/bin/gradsum-minimal
#include <gradsum/gradsum.h>

#include <cstdio>
#include <vector>

int main() {
  return gradsum::run({.servers = 1}, [](gradsum::Worker& worker) {
    const gradsum::Table items = worker.table({.name = "items",
                                               .dim = 1,
                                               .optimizer = gradsum::Sgd{.lr = 0.5},
                                               .reduce = gradsum::Reduce::mean});
    const std::vector<std::int64_t> ids = {7, 9, 1'000'000'000'000};
    const std::vector<float> targets = {1, 2, 3};

    for (int step = 0; step < 20; ++step) {
      std::vector<float> gradients = items.pull(ids).to_vector<float>();
      for (std::size_t i = 0; i < ids.size(); ++i) gradients[i] -= targets[i];
      items.push(ids, gradients);
      worker.step();  // returns when the step of every worker is applied
    }

    const gradsum::Tensor rows = items.pull(ids);  // shape (3, 1)
    const float* learned = rows.data<float>();
    if (worker.rank() == 0) std::printf("%.3f %.3f %.3f\n", learned[0], learned[1], learned[2]);
  });
}
