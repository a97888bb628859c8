// A user's program: it sees gradsum only through the umbrella header and the umbrella target.
// Usage: example WORKERS, the number of workers that the job should turn out to have.

#include <gradsum/gradsum.h>

#include <cstdint>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  const int workers = argc > 1 ? std::stoi(argv[1]) : 1;
  return gradsum::run({.servers = 1}, [workers](gradsum::Worker& worker) {
    auto items = worker.table({.name = "items", .dim = 2, .optimizer = gradsum::Sgd{.lr = 1}});
    const std::vector<std::int64_t> ids = {7, 7, 9};
    const std::vector<float> gradients = {1, 2, 3, 4, 5, 6};
    const gradsum::Tape tape;
    const gradsum::Value pulled = tape.pull(items, gradsum::Tensor::from(ids));
    tape.backward(sum(pulled * tape.constant(gradsum::Tensor::from(gradients, {3, 2}))));
    tape.push();
    worker.step();
    const gradsum::Tensor rows = items.pull(ids);

    std::vector<float> expected = {-4, -6, -4, -6, -5, -6};
    for (float& value : expected) value *= static_cast<float>(workers);
    const float* first = rows.data<float>();
    if (rows.shape() != gradsum::Shape{3, 2} || std::vector(first, first + 6) != expected) {
      throw std::runtime_error("the rows are not minus the sum of the workers' gradients");
    }
    std::cout << "correct\n";
  });
}
