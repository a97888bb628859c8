// From names to rows: folders, patterns, files of other kinds, and the index of chunks.

#include <fmt/format.h>

#include "tests/train/support.h"

namespace gradsum::train {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Inputs, AFolderOrAPatternStandsForItsDataFilesInOrder) {
  const Folder folder;
  std::filesystem::create_directories(folder.path("day/hour=1"));
  for (const char* name :
       {"day/b.csv", "day/a.csv", "day/hour=1/c.csv", "day/_SUCCESS", "day/.a.csv.crc"})
    folder.write(name, "x");
  folder.write("day/empty.csv", "");
  const auto names = [&](const std::string& train, const std::vector<std::string>& test = {}) {
    std::vector<std::string> found;
    for (const Source& source : open_inputs({folder.path(train)}, test).train)
      found.push_back(source.name().substr(folder.path("day/").size()));
    return found;
  };
  EXPECT_THAT(names("day"), ElementsAre("a.csv", "b.csv", "hour=1/c.csv"));
  EXPECT_THAT(names("day/*.csv"), ElementsAre("a.csv", "b.csv"));
  EXPECT_THAT(names("day", {folder.path("day/b.csv")}), ElementsAre("a.csv", "hour=1/c.csv"));
  folder.write("day/[ab].csv", "x");
  EXPECT_THAT(names("day/[ab].csv"), ElementsAre("[ab].csv"));
  EXPECT_THAT(test::error_of([&] { names("day/*.gz"); }), HasSubstr("matches no file"));
}

TEST(Inputs, OfOtherKindsAreRefusedByName) {
  const Folder folder;
  const auto error = [&](const std::string& name, const std::string& bytes) {
    return test::error_of([&] { open_inputs({folder.write(name, bytes)}, {}); });
  };
  EXPECT_THAT(error("it's.parquet", "PAR1\x15\x04"),
              testing::AllOf(HasSubstr("is a Parquet file; convert it with: python3"),
                             HasSubstr(R"(it'\''s.parquet')")));
  EXPECT_THAT(error("a.xlsx", "PK\3\4"), HasSubstr("spreadsheet"));
  EXPECT_THAT(error("a.gz", "\x1f\x8b\x08"), HasSubstr("is damaged or cut short"));
  EXPECT_THAT(error("a.zst", "\x28\xb5\x2f\xfd\x24"), HasSubstr("is damaged or cut short"));
}

TEST(LaterFiles, MayWriteListsIdsAndLabelsAsAnotherProgramDoes) {
  const auto later = [](const std::string& first_list, const std::string& row) {
    const std::string first = "user;tags;y\n7;" + first_list + ";1\n8;c;0\n";
    return test_batch(with_test(first, "user;tags;y\n" + row + "\n", {.lists = {"tags"}}));
  };
  const Batch clean = later("a|b", "7;a|b;1");
  ASSERT_EQ(clean.ids.size(), 3);
  for (const char* first : {"a|b", "a", "['a', 'b']", "a b"}) {
    for (const char* row : {"7;a|b;True", "7,0;a, b;1", "7;a b;1", "7;['a' 'b'];1", "7;{a,b};1"}) {
      SCOPED_TRACE(fmt::format("{} then {}", first, row));
      expect_same(later(first, row), clean);
    }
  }
  EXPECT_EQ(later("a, b|c", "7;a, b;1").ids.size(), 2);
  expect_same(later("['a, b', 'c']", "7;['a, b', 'c'];1"), later("a, b|c", "7;a, b|c;1"));
}

TEST(LaterFiles, NeedOnlyTheColumnsThatCountAndAreToldWhatIsLeftOut) {
  std::string first = ",key,x,y\n";
  for (int row = 0; row < 99; ++row) first += fmt::format("{0},k{0},{0}.5,{1}\n", row, row % 2);
  expect_same(test_batch(with_test(first, "x,y\n3.5,1\n")),
              test_batch(with_test(first, ",key,x,y\n0,k0,3.5,1\n")));
  EXPECT_THAT(with_test(first, "x,y\n3.5 USD,1\n").notices,
              testing::Contains(HasSubstr("text where training had numbers")));
  const Inputs parts = {
      .train = {Source::memory("a", first), Source::memory("b", "key,x,z,y\nk,1.5,2,1\n")}};
  EXPECT_THAT(read_alone(parts).notices, testing::Contains(HasSubstr("lacked: the column \"z\"")));
}

TEST(Dataset, FindsEveryRowWhereverChunksCutQuotedCellsAndLongLines) {
  Random random(7);
  std::string text = "note,y\n";
  std::vector<std::int64_t> lines;
  std::int64_t line = 2;
  for (int row = 0; row < 3000; ++row) {
    lines.push_back(line);
    const std::size_t breaks = random.below(20);
    const std::size_t length = row % 500 == 0 ? 100'000 : random.below(30);
    text += '"';
    for (std::size_t i = 0; i < breaks; ++i) text += i % 3 == 0 ? "\"\"a,1\n" : "b,0\n";
    text += fmt::format("{}\",{}\n{}", std::string(length, 'c'), row % 2, row % 7 == 0 ? "\n" : "");
    line += static_cast<std::int64_t>(breaks) + (row % 7 == 0 ? 2 : 1);
  }
  const Problem problem = problem_of(text);
  std::vector<std::int64_t> found;
  for (std::size_t i = 0; i < problem.train->chunks().size(); ++i) {
    problem.train->read_chunk(
        i, [&](const Row& row, std::int64_t /*number*/) { found.push_back(row.line); });
  }
  EXPECT_GT(problem.train->chunks().size(), 10);
  EXPECT_EQ(found, lines);
  EXPECT_EQ(error_in(text + "\"open,1\n"), fmt::format("data:{}: a quote is never closed", line));
}

}  // namespace
}  // namespace gradsum::train
