#include <gmock/gmock.h>

// A suite whose cases all skip ends with the status 77, which CTest reports as a skip.
int main(int count, char** arguments) {
  testing::InitGoogleMock(&count, arguments);
  const int status = RUN_ALL_TESTS();
  const testing::UnitTest& cases = *testing::UnitTest::GetInstance();
  const bool all_skipped = cases.skipped_test_count() > 0 && cases.successful_test_count() == 0;
  return status == 0 && all_skipped ? 77 : status;
}
