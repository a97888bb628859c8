#include <fmt/format.h>
#include <gradsum/core/error.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <span>

#include "tests/fuzz/target.h"

namespace gradsum::fuzz {

void require(bool holds, const char* promise) {
  if (holds) return;
  fmt::print(stderr, "expected that {}\n", promise);
  std::abort();
}

std::string_view take_until(std::string_view& text, std::string_view mark) {
  const std::string_view before = text.substr(0, text.find(mark));
  text.remove_prefix(std::min(text.size(), before.size() + mark.size()));
  return before;
}

}  // namespace gradsum::fuzz

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer's API.

/// --seeds=FOLDER writes the seeds there. libFuzzer leaves flags with two dashes to the target.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  constexpr std::string_view flag = "--seeds=";
  for (const std::string_view word : std::span(*argv, static_cast<std::size_t>(*argc))) {
    if (!word.starts_with(flag)) continue;
    int number = 0;
    for (const std::string& seed : gradsum::fuzz::seeds()) {
      // A seed that is refused would leave the fuzzer at the door, so here an Error is a finding.
      gradsum::fuzz::consume(seed);
      std::ofstream file(fmt::format("{}/seed-{}", word.substr(flag.size()), number++));
      gradsum::fuzz::require((file << seed).flush().good(), "the seeds can be written");
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    gradsum::fuzz::consume({reinterpret_cast<const char*>(data), size});
  } catch (const gradsum::Error& error) {
    gradsum::fuzz::require(*error.what() != '\0', "a refusal names its cause");
  }
  return 0;
}

// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
