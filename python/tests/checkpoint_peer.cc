// The C++ side of test_checkpoints.py: loads the folder's checkpoint if it has one, pushes the
// gradient to row 2^53 + 1, prints that row and saves.
#include <gradsum/worker/run.h>

#include <cstdio>
#include <string>

int main(int count, char** arguments) {
  if (count != 3) return 2;
  const std::string folder = arguments[1];
  const float gradient = std::stof(arguments[2]);
  return gradsum::run({}, [&](gradsum::Worker& worker) {
    const gradsum::Table table =
        worker.table({.name = "items", .dim = 1, .optimizer = gradsum::Adagrad{.lr = 1, .eps = 0}});
    if (worker.find_checkpoint(folder)) std::puts(worker.load(folder).metadata.c_str());
    const std::int64_t id = (std::int64_t{1} << 53) + 1;
    table.push({id}, {gradient});
    worker.step();
    std::printf("%.6f\n", static_cast<double>(*table.pull({id}).data<float>()));
    worker.save(folder, {.metadata = "from C++"});
  });
}
