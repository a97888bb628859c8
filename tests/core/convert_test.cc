#include <gmock/gmock.h>
#include <gradsum/core/tensor.h>

#include <array>
#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <vector>

#include "core/src/dtypes.h"
#include "tests/core/counting.h"
#include "tests/support/errors.h"

namespace gradsum {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Int32 = std::numeric_limits<std::int32_t>;
using Int64 = std::numeric_limits<std::int64_t>;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// `values` after a trip through `dtype`.
template <class T>
std::vector<double> through(DType dtype, const std::vector<T>& values) {
  return Tensor::from(values).astype(dtype).astype(DType::float64).template to_vector<double>();
}

TEST(Convert, KeepsSmallIntegersBetweenAllDtypesButRefusesComplexToReal) {
  constexpr std::array dtypes = {DType::float16,   DType::bfloat16,  DType::float32,
                                 DType::float64,   DType::int32,     DType::int64,
                                 DType::complex64, DType::complex128};
  for (const DType from : dtypes) {
    for (const DType to : dtypes) {
      SCOPED_TRACE(testing::Message() << to_string(from) << " to " << to_string(to));
      const Tensor source = test::counting({2, 2}).astype(from).transpose();
      if (is_complex(from) && !is_complex(to)) {
        EXPECT_THAT(test::error_of([&] { source.astype(to); }),
                    AllOf(HasSubstr(to_string(from)), HasSubstr(to_string(to))));
        continue;
      }
      const Tensor converted = source.astype(to);
      EXPECT_EQ(converted.dtype(), to);
      EXPECT_EQ(converted.address() == source.address(), from == to);
      EXPECT_THAT(converted.astype(DType::complex128).to_vector<std::complex<double>>(),
                  ElementsAre(0.0, 2.0, 1.0, 3.0));
    }
  }
}

TEST(Convert, KeepsTheImaginaryPart) {
  const Tensor narrow = Tensor::from<std::complex<double>>({{1, -2}}).astype(DType::complex64);
  EXPECT_THAT(narrow.to_vector<std::complex<float>>(), ElementsAre(std::complex<float>(1, -2)));
}

TEST(Convert, TruncatesAndSaturatesFloatsToIntegers) {
  const Tensor doubles =
      Tensor::from<double>({2.9, -2.9, 0x1p31 - 1, 0x1p31, -0x1p31 - 1, infinity, std::nan("")});
  EXPECT_THAT(test::ints(doubles.astype(DType::int32)),
              ElementsAre(2, -2, Int32::max(), Int32::max(), Int32::min(), Int32::max(), 0));
  const Tensor floats = Tensor::from<float>({0x1p62F, 0x1p63F, -0x1p63F, -1e30F});
  EXPECT_THAT(floats.astype(DType::int64).to_vector<std::int64_t>(),
              ElementsAre(std::int64_t{1} << 62, Int64::max(), Int64::min(), Int64::min()));
}

TEST(Convert, CopiesInt64WithoutPassingThroughAFloat) {
  const Tensor ids = Tensor::from<std::int64_t>({Int64::max(), Int64::min() + 1});
  EXPECT_THAT(ids.slice(0, 1, -1, -1).to_vector<std::int64_t>(),
              ElementsAre(Int64::min() + 1, Int64::max()));
}

// Each input is so near a tie that rounding it to a wider float first would make it one.
TEST(Convert, RoundsOnceOnTheWayTo16Bits) {
  EXPECT_THAT(through<double>(DType::float16, {1 + 0x1p-11 + 0x1p-40, -1 - 0x3p-11 + 0x1p-40,
                                               65520 - 0x1p-20, 0x1p-25 + 0x1p-70}),
              ElementsAre(1 + 0x1p-10, -1 - 0x1p-10, 65504, 0x1p-24));
  EXPECT_THAT(through<double>(DType::bfloat16, {1 + 0x1p-8 + 0x1p-40, 0x1p-134 + 0x1p-170}),
              ElementsAre(1 + 0x1p-7, 0x1p-133));
  constexpr std::int64_t tie = (std::int64_t{1} << 62) + (std::int64_t{1} << 54);
  EXPECT_THAT(through<std::int64_t>(DType::bfloat16, {tie, tie + 1, -tie - 1}),
              ElementsAre(0x1p62, 0x1p62 + 0x1p55, -0x1p62 - 0x1p55));
}

TEST(Convert, TakesDoublesOutOfRangeToInfinityOrZero) {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32}) {
    EXPECT_THAT(through<double>(dtype, {1e300, -1e300, 1e-300, std::nan("")}),
                ElementsAre(infinity, -infinity, 0, testing::IsNan()));
  }
}

}  // namespace
}  // namespace gradsum
