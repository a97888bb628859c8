#include <gradsum/kernels/dot.h>

#include <dlfcn.h>

#include <filesystem>
#include <iterator>
#include <thread>

#include "tests/kernels/dot/support.h"

namespace gradsum::test {
namespace {

const std::vector<std::pair<Shape, Shape>> large_shapes = {{{130, 300}, {300, 99}},
                                                           {{17, 4000}, {4000, 17}},
                                                           {{400, 1100}, {1100}},
                                                           {{1100}, {1100, 402}}};

std::ptrdiff_t threads_of_this_process() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST(DotThreads, ChangeNoBitOutsideOneDnn) {
  Random random(1);
  ThreadPool two(2);
  ThreadPool five(5);
  for (const DType dtype : {DType::float16, DType::float32, DType::float64, DType::complex64}) {
    for (const auto& [a_shape, b_shape] : large_shapes) {
      // oneDNN cannot read a reversed operand.
      const Tensor a = fractions(random, a_shape, dtype).slice(0, a_shape[0] - 1, -1, -1);
      const Tensor b = fractions(random, b_shape, dtype);
      on_every_instruction_set([&] {
        const Tensor alone = dot(a, b);
        EXPECT_TRUE(same_bits(dot(a, b, {.pool = &two}), alone));
        EXPECT_TRUE(same_bits(dot(a, b, {.pool = &five}), alone));
      });
    }
  }
}

TEST(DotThreads, Float32RepeatsWhereverItsOperandsLie) {
  Random random(2);
  ThreadPool three(3);
  const auto moved = [](const Tensor& tensor, std::int64_t offset) {
    const std::int64_t end = offset + tensor.size();
    Tensor copy = Tensor::empty({end}).slice(0, offset, end).reshape(tensor.shape());
    copy.copy_from(tensor);
    return copy;
  };
  for (const auto& [a_shape, b_shape] : large_shapes) {
    const Tensor a = fractions(random, a_shape, DType::float32);
    const Tensor b = fractions(random, b_shape, DType::float32);
    for (ThreadPool* pool : {static_cast<ThreadPool*>(nullptr), &three}) {
      const Tensor first = dot(a, b, {.pool = pool});
      for (std::int64_t offset = 0; offset < 8; ++offset) {
        const KernelOptions options{.out = moved(first, offset), .pool = pool};
        EXPECT_TRUE(same_bits(dot(moved(a, offset), moved(b, 3 * offset), options), first));
      }
    }
  }
}

TEST(DotThreads, LeaveOpenMpAsTheyFoundIt) {
  const auto set = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
  const auto get = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
  if (set == nullptr || get == nullptr) GTEST_SKIP() << "built without oneDNN";
  // OpenMP keeps a team for each thread that has used it, so only a new thread shows a new team.
  std::jthread([&] {
    set(7);
    ThreadPool pool(2);
    const std::ptrdiff_t threads = threads_of_this_process();
    const Tensor square = Tensor::full({400, 400}, 1);
    dot(square, square);
    dot(square, square, {.pool = &pool});
    EXPECT_LE(threads_of_this_process(), threads);
    EXPECT_EQ(get(), 7);
  }).join();
}

}  // namespace
}  // namespace gradsum::test
