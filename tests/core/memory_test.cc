#include "core/src/memory.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <thread>
#include <vector>

#include "tests/support/errors.h"

namespace gradsum {
namespace {

using test::error_of;
using testing::HasSubstr;
using Block = std::shared_ptr<std::byte>;

constexpr std::size_t kib = 1024;
constexpr std::size_t mib = 1024 * kib;

bool holds_only(const Block& block, std::size_t bytes, std::byte value) {
  return std::ranges::all_of(std::span(block.get(), bytes), [&](auto b) { return b == value; });
}

TEST(Memory, StartsOnACacheLineAtAnySize) {
  const BufferPool pool;
  for (const std::size_t bytes : {0 * kib, kib + 1, 32 * kib + 1, 5 * mib + 1}) {
    for (const Block& block : {allocate(bytes), pool.allocate(bytes)}) {
      ASSERT_NE(block, nullptr);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block.get()) % 64, 0U) << bytes;
      std::fill_n(block.get(), bytes, std::byte{1});
    }
  }
}

TEST(Memory, MapsZerosThatCanBeWrittenToTheLastByte) {
  for (const Pages pages : {Pages::small, Pages::huge}) {
    for (const std::size_t bytes : {0 * kib, 4 * kib, 2 * mib + 1}) {
      const Block block = map_zeros(bytes, pages);
      EXPECT_TRUE(holds_only(block, bytes, std::byte{0}));
      std::fill_n(block.get(), bytes, std::byte{1});
    }
  }
}

TEST(Memory, ThrowsErrorForASizeThatWouldWrapWhenRoundedUp) {
  constexpr std::size_t bytes = std::numeric_limits<std::size_t>::max() - 1;
  EXPECT_THAT(error_of([] { allocate(bytes); }), HasSubstr("out of memory"));
  EXPECT_THAT(error_of([] { map_zeros(bytes, Pages::huge); }), HasSubstr("out of memory"));
  EXPECT_THAT(error_of([] { BufferPool().allocate(bytes); }), HasSubstr("out of memory"));
}

TEST(BufferPool, ReusesABlockOnlyOnceItsLastOwnerHasLetGo) {
  const BufferPool pool;
  Block block = pool.allocate(100 * kib);
  const std::byte* address = block.get();
  Block view(block, block.get() + 1);
  block.reset();
  const Block other = pool.allocate(100 * kib);
  EXPECT_NE(other.get(), address);

  view.reset();
  // Had the block gone back to malloc, this would probably have taken it.
  const Block unpooled = allocate(104 * kib);
  EXPECT_EQ(pool.allocate(101 * kib).get(), address);
}

TEST(BufferPool, PassesOverABlockThatIsTooSmallOrMostlyWasted) {
  const BufferPool pool;
  const std::byte* address = pool.allocate(mib).get();
  EXPECT_NE(pool.allocate(mib + mib / 4).get(), address);
  EXPECT_NE(pool.allocate(mib / 4).get(), address);
}

TEST(BufferPool, MayBeOutlivedByItsBlocks) {
  const Block block = BufferPool().allocate(mib);
  std::fill_n(block.get(), mib, std::byte{7});
  const Block other = allocate(mib);
  std::fill_n(other.get(), mib, std::byte{8});
  EXPECT_TRUE(holds_only(block, mib, std::byte{7}));
}

TEST(BufferPool, ABlockThatOutlivesItKeepsNoOthers) {
  std::vector<std::weak_ptr<std::byte>> made;
  Block kept;
  {
    const BufferPool pool;
    pool.prefer([&](std::size_t bytes) {
      Block block = allocate(bytes);
      made.emplace_back(block);
      return block;
    });
    kept = pool.allocate(mib);
    pool.allocate(mib);
    EXPECT_FALSE(made.at(1).expired());
  }
  EXPECT_FALSE(made.at(0).expired());
  EXPECT_TRUE(made.at(1).expired());
}

TEST(BufferPool, NeverGivesOneBlockToTwoThreads) {
  const BufferPool pool;
  std::vector<std::jthread> threads;
  for (int index = 0; index < 4; ++index) {
    threads.emplace_back([&pool, mark = static_cast<std::byte>(index)] {
      for (std::size_t round = 0; round < 200; ++round) {
        const std::size_t bytes = (32 + round % 40) * kib;
        const Block block = pool.allocate(bytes);
        std::fill_n(block.get(), bytes, mark);
        std::this_thread::yield();
        ASSERT_TRUE(holds_only(block, bytes, mark));
      }
    });
  }
}

}  // namespace
}  // namespace gradsum
