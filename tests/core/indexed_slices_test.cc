#include <gmock/gmock.h>
#include <gradsum/core/indexed_slices.h>

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "core/src/ids.h"
#include "tests/core/counting.h"
#include "tests/support/errors.h"

namespace gradsum {
namespace {

using test::counting;
using test::error_of;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Int64 = std::numeric_limits<std::int64_t>;

std::string error_for(const Tensor& ids, const Tensor& values, std::int64_t rows = 10) {
  return error_of([&] { return IndexedSlices(ids, values, rows); });
}

TEST(IndexedSlices, SharesInt64IdsAndItsValues) {
  const Tensor ids = Tensor::from<std::int64_t>({Int64::min(), Int64::max()});
  const Tensor values = counting({2, 3});
  const IndexedSlices slices(ids, values);
  EXPECT_EQ(slices.ids().address(), ids.address());
  EXPECT_EQ(slices.values().address(), values.address());
  EXPECT_FALSE(slices.rows().has_value());
}

TEST(IndexedSlices, WidensInt32IdsWithTheirSign) {
  const IndexedSlices slices(Tensor::from<std::int32_t>({-1, 7}), counting({2}), 8);
  EXPECT_THAT(slices.ids().to_vector<std::int64_t>(), ElementsAre(-1, 7));
  EXPECT_EQ(slices.rows(), 8);
}

TEST(IndexedSlices, HasRowsOfTheAxesThatFollowThoseOfTheIds) {
  const Tensor values = counting({2, 3, 4});
  EXPECT_EQ(IndexedSlices(counting({}), values).row_shape(), (Shape{2, 3, 4}));
  EXPECT_EQ(IndexedSlices(counting({2, 3}), values).row_shape(), Shape{4});
  EXPECT_EQ(IndexedSlices(counting({2, 3, 4}), values).row_shape(), Shape{});
  EXPECT_EQ(IndexedSlices(counting({0}), counting({0, 5}), 0).row_shape(), Shape{5});
}

TEST(IndexedSlices, RefusesFloatIdsAbsentPartsAndMismatchedShapes) {
  EXPECT_THAT(error_for(Tensor::zeros({2}), counting({2})), HasSubstr("got float32"));
  EXPECT_THAT(error_for({}, counting({2})), HasSubstr("the ids"));
  EXPECT_THAT(error_for(counting({2}), {}), HasSubstr("the values"));
  EXPECT_THAT(error_for(counting({2}), counting({2}), -1), HasSubstr("got -1"));
  EXPECT_THAT(error_for(counting({2}), counting({3, 2})),
              AllOf(HasSubstr("(2,)"), HasSubstr("(3, 2)")));
  EXPECT_THAT(error_for(counting({2, 0}), counting({2})), HasSubstr("(2, 0)"));
}

TEST(Ids, PassTheRangeCheckExactlyWhenTheyNameARow) {
  const std::vector<std::int64_t> edges = {Int64::min(),     -1,          0, 1, 4, 5,
                                           Int64::max() - 1, Int64::max()};
  for (const std::int64_t rows : edges) {
    if (rows < 0) continue;
    EXPECT_NO_THROW(require_ids_below({}, rows, "pull"));
    for (const std::int64_t id : edges) {
      const auto check = [&] { require_ids_below(std::vector{id}, rows, "pull"); };
      if (id >= 0 && id < rows) {
        EXPECT_NO_THROW(check()) << id << " of " << rows;
      } else {
        EXPECT_THAT(error_of(check), testing::EndsWith("got id " + std::to_string(id)));
      }
    }
  }
}

TEST(Ids, OutOfRangeAreReportedByTheFirst) {
  const std::vector<std::int64_t> ids = {0, 4, 5, -1};
  EXPECT_EQ(error_of([&] { require_ids_below(ids, 5, "pull"); }),
            "pull: expected ids in [0, 5), got id 5");
}

}  // namespace
}  // namespace gradsum
