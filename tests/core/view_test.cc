#include <gmock/gmock.h>
#include <gradsum/core/tensor.h>

#include <array>
#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "core/src/layout.h"
#include "tests/core/counting.h"
#include "tests/support/errors.h"

namespace gradsum {
namespace {

using test::counting;
using test::error_of;
using test::ints;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Slice, TakesWhatALoopOverItsIndicesTakesOrElseThrows) {
  const Tensor line = counting({5});
  for (int begin = -2; begin <= 6; ++begin) {
    for (int end = -2; end <= 6; ++end) {
      for (const int step : {-7, -2, -1, 1, 2, 3, 7}) {
        SCOPED_TRACE(testing::Message() << begin << ':' << end << ':' << step);
        // Seen from the far end, a backward slice is a forward one.
        const int first = step > 0 ? begin : 4 - begin;
        const int last = step > 0 ? end : 4 - end;
        if (first < 0 || first > last || last > 5) {
          EXPECT_THAT(error_of([&] { line.slice(0, begin, end, step); }), HasSubstr("(5,)"));
          continue;
        }
        std::vector<std::int32_t> expected;
        for (int i = begin; step > 0 ? i < end : i > end; i += step) expected.push_back(i);
        EXPECT_EQ(ints(line.slice(0, begin, end, step)), expected);
      }
    }
  }
}

TEST(Slice, TakesAnyStepButZero) {
  using Limits = std::numeric_limits<std::int64_t>;
  const Tensor matrix = counting({3, 2});
  EXPECT_THAT(ints(matrix.slice(0, 1, 3, Limits::max())), ElementsAre(2, 3));
  EXPECT_THAT(ints(matrix.slice(0, 2, -1, Limits::min())), ElementsAre(4, 5));
  EXPECT_THAT(error_of([&] { matrix.slice(0, 0, 3, 0); }), HasSubstr("0:3:0"));
}

TEST(Transpose, IsAViewThatIsContiguousOnlyIfNoElementMoves) {
  const Tensor matrix = counting({2, 3});
  EXPECT_EQ(matrix.transpose().address(), matrix.address());
  EXPECT_THAT(ints(matrix.transpose()), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_FALSE(matrix.transpose().is_contiguous());
  EXPECT_TRUE(counting({1, 3}).transpose().is_contiguous());
  EXPECT_THAT(error_of([&] { matrix.transpose(0, 2); }), HasSubstr("no axis 2"));
  EXPECT_THAT(error_of([&] { matrix.transpose(-1, 0); }), HasSubstr("no axis -1"));
}

TEST(Reshape, ViewsAContiguousTensorAndCopiesAnother) {
  const Tensor matrix = counting({2, 3});
  EXPECT_EQ(matrix.reshape({-1, 2}).shape(), (Shape{3, 2}));
  EXPECT_EQ(matrix.reshape({-1, 2}).address(), matrix.address());
  EXPECT_THAT(ints(matrix.transpose().reshape({6})), ElementsAre(0, 3, 1, 4, 2, 5));
}

TEST(Reshape, NamesTheShapeThatWasAskedFor) {
  for (const Shape& shape : {Shape{4}, Shape{4, -1}, Shape{0, -1}, Shape{-1, -1}, Shape{-1, -6}}) {
    EXPECT_THAT(error_of([&] { counting({2, 3}).reshape(shape); }), HasSubstr(to_string(shape)));
  }
}

TEST(Broadcast, RepeatsElementsInAReadOnlyView) {
  const Tensor view = counting({2, 1}).broadcast_to({2, 2, 2});
  EXPECT_THAT(ints(view), ElementsAre(0, 0, 1, 1, 0, 0, 1, 1));
  EXPECT_FALSE(view.writable());
  EXPECT_EQ(counting({3, 1}).broadcast_to({3, 0}).size(), 0);
}

TEST(Broadcast, NamesBothShapesIfTheyDoNotFit) {
  for (const Shape& shape : {Shape{3}, Shape{2, 1}, Shape{0, 3}, Shape{2, 3, 2}}) {
    EXPECT_THAT(error_of([&] {
                  counting({2, 3}).broadcast_to(shape);
                }),
                AllOf(HasSubstr("(2, 3)"), HasSubstr(to_string(shape))));
  }
}

/// A view of a cube with the given shape, its axes shuffled, stepped and reversed at random.
Tensor random_view(Tensor view, const Shape& shape, std::mt19937& random) {
  view = view.transpose(0, static_cast<int>(random() % 3));
  view = view.transpose(1, static_cast<int>(1 + random() % 2));
  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t side = view.shape()[axis];
    if (random() % 3 == 0) view = view.slice(axis, side - 1, -1, -1);
    const std::int64_t step = 2 * shape[axis] <= side && random() % 2 == 0 ? 2 : 1;
    const std::int64_t length = (shape[axis] - 1) * step + 1;
    const auto begin = static_cast<std::int64_t>(random() % (side - length + 1));
    view = view.slice(axis, begin, begin + length, step);
  }
  return view;
}

/// The elements of a three-axis view, read by its strides alone.
std::vector<std::int32_t> read_plainly(const Tensor& view) {
  const Strides& strides = view.strides();
  std::vector<std::int32_t> values;
  for (std::int64_t i = 0; i < view.shape()[0]; ++i) {
    for (std::int64_t j = 0; j < view.shape()[1]; ++j) {
      for (std::int64_t k = 0; k < view.shape()[2]; ++k) {
        values.push_back(
            view.data<std::int32_t>()[i * strides[0] + j * strides[1] + k * strides[2]]);
      }
    }
  }
  return values;
}

TEST(Copy, BetweenAnyTwoViewsOfOneBufferReadsBeforeItWritesAndTouchesNothingElse) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    const Tensor cube = counting({4, 4, 4});
    Shape shape;
    while (shape.rank() < 3) shape.push_back(static_cast<std::int64_t>(1 + random() % 4));
    const Tensor source = random_view(cube, shape, random);
    const Tensor destination = random_view(cube, shape, random);

    const std::vector<std::int32_t> from = read_plainly(source);
    const std::vector<std::int32_t> to = read_plainly(destination);
    std::vector<std::int32_t> expected = read_plainly(cube);
    for (std::size_t i = 0; i < from.size(); ++i) expected[to[i]] = from[i];

    destination.copy_from(source);
    ASSERT_EQ(read_plainly(cube), expected) << "trial " << trial;
  }
}

TEST(Copy, BroadcastsAPartOfTheDestinationOverAllOfIt) {
  const Tensor matrix = counting({3, 3});
  matrix.copy_from(matrix.slice(1, 0, 1).transpose());
  EXPECT_THAT(ints(matrix), ElementsAre(0, 3, 6, 0, 3, 6, 0, 3, 6));
}

TEST(Copy, RefusesADestinationWhoseIndicesShareElements) {
  std::array<std::int32_t, 4> memory{};
  for (const Strides& strides : {Strides{0, 1}, Strides{1, 1}, Strides{-1, 1}}) {
    const Tensor windows = Tensor::borrow(&memory[1], {2, 2}, DType::int32, {.strides = strides});
    EXPECT_THAT(error_of([&] { windows.copy_from(counting({2, 2})); }), HasSubstr("distinct"));
  }
  EXPECT_THAT(memory, ElementsAre(0, 0, 0, 0));
}

TEST(Overlap, NeedsASharedAddress) {
  const Tensor line = counting({6});
  EXPECT_FALSE(may_overlap(line.slice(0, 0, 3), line.slice(0, 3, 6)));
  EXPECT_FALSE(may_overlap(line.slice(0, 2, -1, -1), line.slice(0, 5, 2, -1)));
  EXPECT_FALSE(may_overlap(line, line.slice(0, 2, 2)));
  EXPECT_TRUE(may_overlap(line.slice(0, 0, 3), line.slice(0, 5, 1, -1)));
}

}  // namespace
}  // namespace gradsum
