// A program of its own, since it replaces operator new.

#include <atomic>
#include <cstdlib>
#include <new>
#include <random>

#include "tests/tcp/support.h"

namespace {
std::atomic<std::int64_t> allocations{0};
}

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
// NOLINTBEGIN(*-no-malloc,misc-new-delete-overloads): the library's operator delete calls free.
void* operator new(std::size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}

void* operator new(std::size_t bytes, std::align_val_t alignment) {
  ++allocations;
  return std::aligned_alloc(static_cast<std::size_t>(alignment), bytes);
}
// NOLINTEND(*-no-malloc,misc-new-delete-overloads)
#endif

namespace gradsum::test {
namespace {

/// The fewest that three steps in a row have needed. A pool may grow at any time, when a thread is
/// later than ever before, but whatever every step needs shows here.
std::int64_t allocations_in_steps(Worker& worker, std::size_t batch, bool looks_ahead) {
  constexpr std::size_t dim = 32;
  const Table table = worker.table(
      {.name = "a name that no short string can hold", .dim = dim, .optimizer = Adagrad{}});
  const Parameter bias = worker.parameter({.name = "bias", .shape = {dim}, .optimizer = Adagrad{}});
  std::mt19937 random(1);
  std::vector<Ids> batches(3, Ids(batch));
  for (Ids& ids : batches) {
    for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random() % batch);
  }
  const Floats gradients(batch * dim, 1);
  std::int64_t fewest = INT64_MAX;
  for (int round = 0; round < 10; ++round) {
    const std::int64_t before = allocations;
    for (std::size_t i = 0; i < batches.size(); ++i) {
      const Future pulled = table.pull_async(batches[i]);
      if (looks_ahead) table.prefetch(batches[(i + 1) % batches.size()]);
      EXPECT_TRUE(bias.pull().defined() && pulled.get().defined());
      table.push(batches[i], gradients);
      bias.push(std::span(gradients).first(dim));
      worker.step();
    }
    fewest = std::min(fewest, allocations - before);
  }
  return fewest;
}

TEST(Heap, AWarmStepAllocatesNothing) {
  if (is_sanitized) GTEST_SKIP() << "a sanitizer has the heap";
  const ServerProcess server;
  for (const std::size_t batch : {100, 20'000}) {
    for (const bool looks_ahead : {false, true}) {
      const auto expect_none = [&](Worker worker, const char* kind) {
        EXPECT_EQ(allocations_in_steps(worker, batch, looks_ahead), 0)
            << kind << ", " << batch << " ids, ahead: " << looks_ahead;
      };
      expect_none(local(), "embedded");
      expect_none(connect({.servers = {server.address()}}), "shared memory");
      expect_none(connect({.servers = {server.address()}, .shared_memory = false}), "sockets");
    }
  }
  EXPECT_GT(allocations, 0);
}

}  // namespace
}  // namespace gradsum::test
