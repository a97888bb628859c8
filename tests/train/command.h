#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <iterator>
#include <nlohmann/json.hpp>

#include "tests/support/process.h"
#include "tests/train/support.h"

namespace gradsum::train {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

inline Words operator+(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

/// A table of so many rows is trained once, with early stopping, and not again on all its rows.
constexpr int large_rows = 121'000;
/// With these it needs no trials, and overfits within a few epochs.
inline const Words quick = {"--dim", "8", "--lr", "0.2", "--l2", "0", "--batch", "1000"};

/// With no ranks, it runs without mpirun.
inline test::Outcome train(int ranks, Words words) {
  words.insert(words.begin(), GRADSUM_TRAIN);
  return ranks == 0 ? test::run_process(words) : test::run_mpi(ranks, words);
}

inline Json train_to_json(int ranks, Words words) {
  words.emplace_back("--json");
  const test::Outcome outcome = train(ranks, words);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return Json::parse(outcome.out);
}

/// The label needs a pair of categories and a heavy-tailed number, and has noise.
inline std::string table(int rows, std::uint64_t seed) {
  Random random(seed);
  std::string text = "colour,shape,size,noise,label\n";
  for (int row = 0; row < rows; ++row) {
    const std::size_t colour = random.below(4);
    const std::size_t shape = random.below(4);
    const double size = random.unit();
    const double score = (colour % 2 == shape % 2 ? 0.3 : 0) + 0.7 * size;
    text += fmt::format("c{},s{},{},n{},{}\n", colour, shape, std::exp(20 * size),
                        random.below(200), score + 0.4 * random.unit() > 0.7 ? "sí" : "no");
  }
  return text;
}

class Command : public testing::Test {
 protected:
  Words with_files(Words words) const {
    words.insert(words.end(), {"--train", train_path, "--test", test_path, "--positive", "sí",
                               "--predictions", folder.path("out")});
    return words;
  }

  std::string predictions(int ranks, const Words& words) const {
    std::filesystem::remove(folder.path("out"));
    train_to_json(ranks, with_files(words));
    return folder.read("out");
  }

  static std::vector<float> numbers(const std::string& text) {
    std::istringstream stream(text);
    return {std::istream_iterator<float>(stream), {}};
  }

  Folder folder;
  std::string train_path = folder.write("train.csv", table(2000, 1));
  std::string test_path = folder.write("test.csv", table(501, 2));
};

}  // namespace gradsum::train
