#include <gmock/gmock.h>
#include <gradsum/core/shape.h>

#include <cstdint>
#include <vector>

#include "tests/support/errors.h"

namespace gradsum {
namespace {

using test::error_of;
using testing::HasSubstr;

constexpr std::int64_t two_to_32 = std::int64_t{1} << 32;

TEST(Shape, CountsOneElementInAScalarAndNoneBehindAZero) {
  EXPECT_EQ(Shape{}.rank(), 0);
  EXPECT_EQ(Shape{}.elements(), 1);
  EXPECT_EQ((Shape{2, 0, 5}).elements(), 0);
  EXPECT_EQ((Shape{two_to_32, 3}).elements(), 3 * two_to_32);
}

TEST(Shape, RefusesToCountNegativeSizesOrPastInt64) {
  EXPECT_THAT(error_of([] { Shape{3, -2}.elements(); }), HasSubstr("(3, -2)"));
  EXPECT_THAT(error_of([] { Shape{0, -1}.elements(); }), HasSubstr("(0, -1)"));
  EXPECT_THAT(error_of([] { Shape{two_to_32, two_to_32 / 2}.elements(); }), HasSubstr("2^63"));
  EXPECT_THAT(error_of([] { Shape{0, two_to_32, two_to_32}.elements(); }), HasSubstr("2^63"));
}

TEST(Shape, HoldsEightAxesAndNoMore) {
  Shape shape(std::vector<std::int64_t>(Shape::rank_max, 2));
  EXPECT_THAT(error_of([&] { shape.push_back(2); }), HasSubstr("at most 8 axes, got 9"));
  EXPECT_EQ(shape.elements(), 256);
  EXPECT_THAT(error_of([] { return Shape(std::vector<std::int64_t>(12, 1)); }),
              HasSubstr("at most 8 axes, got 12"));
}

TEST(Shape, EqualsOnlyTheSameSizesAtTheSameRank) {
  Shape grown = {3};
  grown.push_back(0);
  EXPECT_EQ(grown, (Shape{3, 0}));
  EXPECT_NE(grown, Shape{3});
  EXPECT_NE(grown, (Shape{0, 3}));
  EXPECT_NE(Shape{}, Shape{0});
}

TEST(Shape, PrintsAsNumPyDoes) {
  EXPECT_EQ(to_string(Shape{}), "()");
  EXPECT_EQ(to_string(Shape{3}), "(3,)");
  EXPECT_EQ(to_string(Shape{3, 0, 2}), "(3, 0, 2)");
}

}  // namespace
}  // namespace gradsum
