#pragma once

#include <string>
#include <string_view>
#include <vector>

// Each fuzzer defines these two, and entry.cc hands them to libFuzzer.

namespace gradsum::fuzz {

/// Sound inputs to start from.
std::vector<std::string> seeds();
/// It may throw Error, which is how gradsum refuses an input. Anything else is a finding.
void consume(std::string_view input);

/// Ends the program, as a finding, unless `holds`.
void require(bool holds, const char* promise);
/// Removes the text up to and including the first `mark`, or all of it, and returns what came
/// before the mark.
std::string_view take_until(std::string_view& text, std::string_view mark);

}  // namespace gradsum::fuzz
