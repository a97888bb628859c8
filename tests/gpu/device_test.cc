#include "tests/gpu/support.h"

namespace gradsum::test {
namespace {

using testing::AnyOf;
using testing::HasSubstr;

TEST(NoGpu, AskingForOneIsAnErrorThatNamesTheCause) {
  const std::string error = error_of([] { Device::cuda(); });
  if (error == error_of([] {})) GTEST_SKIP() << "there is a GPU";
  EXPECT_THAT(error, AnyOf(HasSubstr("there is no usable GPU: "), HasSubstr("GRADSUM_WITH_CUDA")));
  EXPECT_EQ(run({}, [&](Worker& worker) { EXPECT_EQ(error_of([&] { worker.cuda(); }), error); }),
            0);
}

}  // namespace
}  // namespace gradsum::test
