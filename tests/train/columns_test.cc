// Which cell of a row is what: columns by name and by number, weights, lists and long integers.

#include <fmt/format.h>

#include <set>

#include "tests/train/support.h"

namespace gradsum::train {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const LabelOptions ranking{.task = Task::ranking};
const std::string named_ratings = "userId,movieId,rating\n1,7,4.5\n2,8,3\n";

std::size_t distinct_ids(const Batch& batch) {
  return std::set(batch.ids.begin(), batch.ids.end()).size();
}

TEST(RatingsColumns, AreFoundByNameInTrainingAndTestFiles) {
  const std::vector<std::string> variants = {
      "id,userId,movieId,rating\n0,1,7,4.5\n1,2,8,3\n",
      ",userId,movieId,rating\n0,1,7,4.5\n1,2,8,3\n",
      "rating,movieId,userId\n4.5,7,1\n3,8,2\n",
      "userId,timestamp,movieId,source,rating\n1,99,7,web,4.5\n2,99,8,app,3\n",
      "ISBN;User-ID;Book-Rating\n7;1;4,5\n8;2;3\n",
      "user_name,user_id,item_id,rating\nann,1,7,4.5\nbob,2,8,3\n",
      "rating,userId,movieId\nstars,id,id\n4.5,1,7\n3,2,8\n",
      "date,who,what,rating\n2024-01-02,1,7,4.5\n2024-01-02,2,8,3\n"};
  expect_all_read_as(named_ratings, variants);
  for (const std::string& variant : variants) {
    SCOPED_TRACE(variant);
    expect_same(test_batch(with_test(named_ratings, variant)), batch_of(named_ratings));
    expect_same(test_batch(with_test("1,7,4.5\n2,8,3\n", variant)), batch_of(named_ratings));
  }
}

TEST(RatingsColumns, OfATestFileNeedNoRating) {
  for (const char* test :
       {"id,userId,movieId\n0,1,7\n1,2,8\n", "movieId,userId,timestamp\n7,1,99\n8,2,99\n",
        "userId,movieId,year\n1,7,1995\n2,8,2001\n", "userId,movieId,rating\n1,7,\n2,8,?\n"}) {
    const Problem problem = with_test(named_ratings, test);
    EXPECT_FALSE(problem.test_has_labels) << test;
    EXPECT_EQ(test_batch(problem).ids, batch_of(named_ratings).ids) << test;
  }
}

TEST(RatingsColumns, ThatNamesDoNotSettleNeedFlags) {
  const std::string text = "a,b,c,rating\n0,1,7,4.5\n0,2,8,3\n";
  EXPECT_THAT(error_in(text), HasSubstr("give --user and --item"));
  expect_same(batch_of(text, {.user = "B", .item = "c"}), batch_of(named_ratings));
  expect_same(batch_of("4.5,7,1\n3,8,2\n", {.label = "1", .user = "3", .item = "2"}),
              batch_of(named_ratings));
  EXPECT_THAT(error_in(text, {.user = "z"}), HasSubstr("--user names \"z\""));
  EXPECT_THAT(test::error_of([] { with_test("rating,user,item\n4,1,7\n3,2,8\n", "4,1,7\n"); }),
              HasSubstr("test: has no header"));
}

TEST(RatingsColumns, StartBelowProseAndSayWhere) {
  for (const char* prose :
       {"These ratings were collected in 2024.\n",
        "Collected in spring, by the team, for research.\n",
        "Exported on March 3, 2024\nEach row has 1 to 5 stars\nCite us\n\n", "My ratings\n",
        "Ratings of movies\n", "Movie ratings, collected online, by us\n", "README\n"}) {
    for (const char* rows : {"1,7,4.5\n2,8,3\n", "1 7 4.5\n2 8 3\n", "1::7::4.5\n2::8::3\n",
                             "1\t7\t4.5\t99\n2\t8\t3\t99\n"}) {
      expect_all_read_as(named_ratings, {std::string(prose) + rows});
    }
    EXPECT_THAT(problem_of(std::string(prose) + "1,7,4.5\n2,8,3\n").notices,
                Contains(HasSubstr("the data starts below")));
  }
}

TEST(RatingsColumns, WithOneRatingOrNonePointToRanking) {
  for (const char* text : {"1,7,1\n2,8,1\n", "user,item,rating\n1,7,5\n2,8,5.0\n",
                           "user,item\n1,7\n2,8\n", "user,item,label\n1,7,1\n2,8,1\n"}) {
    EXPECT_THAT(error_in(text), HasSubstr("--task ranking")) << text;
  }
}

TEST(Interactions, AreTheUserAndTheItemOfEveryRow) {
  expect_all_read_as(
      "ann,1984\nbob,up\nann,up\n",
      {"user,item\nann,1984\nbob,up\nann,up\n", "Views,\nitem,user\n1984,ann\nup,bob\nup,ann\n",
       "Product;Customer\n1984;ann\nup;bob\nup;ann\n", "ann\t1984\t5\nbob\tup\t1\nann\tup\t2\n",
       "time,visitorid,event,itemid\n9,ann,view,1984\n9,bob,buy,up\n9,ann,view,up\n"},
      ranking);
  EXPECT_EQ(batch_of("user_a,item_a\nuser_b,item_b\nuser_a,item_b\n", {}, ranking).size(), 3);
  EXPECT_EQ(batch_of("ann,up\nbob,up\ncy,1984\n", {}, ranking).size(), 3);
}

TEST(Interactions, AreNotRowsThatSayThatNothingHappened) {
  const std::string shown = "user,item,clicked\n1,7,1\n2,8,0\n";
  EXPECT_THAT(error_in(shown, {}, ranking), HasSubstr("give --weight \"clicked\""));
  EXPECT_THAT(batch_of(shown, {.weight = "clicked"}, ranking).weights, ElementsAre(2, 0));
  EXPECT_THAT(batch_of(shown, {.ignore = {"clicked"}}, ranking).weights, ElementsAre(1, 1));
}

TEST(NumberedColumns, ReadALabelAndNumbersAsIfTheHeaderCounted) {
  for (const int columns : {1, 2, 3, 28, 39}) {
    std::string header = "label";
    std::string rows;
    for (int i = 0; i < columns; ++i) header += fmt::format("\t{}", i + 2);
    for (int row = 0; row < 9; ++row) {
      rows += fmt::to_string(row % 2);
      for (int i = 0; i < columns; ++i) rows += fmt::format("\t{}", 0.25 * row * i - row / 4.0);
      rows += '\n';
    }
    const std::string named = header + "\n" + rows;
    expect_same(batch_of(rows), batch_of(named, {.label = "label"}));
    expect_same(batch_of(rows, {.label = "1"}), batch_of(rows));
    EXPECT_THAT(problem_of(rows).notices, Contains(HasSubstr("data has no header")));
  }
}

TEST(NumberedColumns, ReadTheSameHoweverTheyWereSaved) {
  expect_all_read_as(
      "1\t-0.5\t-2.5\n0\t1.5\t3\n1\t2.5\t-1\n",
      {"1;-0,5;-2,5;\n0;1,5;3;\n1;2,5;-1;\n", "1 \u22120.5 \u22122.5\n0 1.5 3\n1 2.5 \u22121\n"});
}

TEST(NumberedColumns, NeedTheLabelsNumberWhereItIsNotPlainlyTheFirst) {
  const std::string last = "1.5,2,0\n2.5,1,1\n3.5,3,1\n";
  EXPECT_THAT(error_in(last), HasSubstr("give --label"));
  EXPECT_THAT(batch_of(last, {.label = "3"}).labels, ElementsAre(0, 1, 1));
  EXPECT_EQ(problem_of(last, {.label = "3", .ignore = {"1"}}).parser->fields(), 1);
  EXPECT_THAT(error_in(last, {.label = "4"}), HasSubstr("--label names \"4\""));

  const Problem unlabelled = with_test(last, "1.5,2\n2.5,1\n3.5,3\n", {.label = "3"});
  EXPECT_FALSE(unlabelled.test_has_labels);
  EXPECT_EQ(test_batch(unlabelled).ids, batch_of(last, {.label = "3"}).ids);
}

TEST(NumberedColumns, NeverLoseTheirFirstRowToAHeader) {
  const std::string letters = "p,x,y,n\ne,x,s,n\np,b,y,w\ne,x,y,w\n";
  EXPECT_THAT(error_in(letters), HasSubstr("give --label"));
  EXPECT_EQ(batch_of(letters, {.label = "1"}).size(), 4);
}

TEST(Criteo, ColumnsWithNamesAreMatchedByThem) {
  const std::string rows = criteo_row("0", "1") + criteo_row("1", "900");
  std::string moved;
  for (const std::string& name : criteo_names()) moved += name + "\t";
  moved += "label\n";
  for (const std::string& row : {criteo_row("0", "1"), criteo_row("1", "900")})
    moved += row.substr(2, row.size() - 3) + "\t" + row[0] + "\n";
  expect_same(test_batch(with_test(rows, moved)), batch_of(rows));
}

TEST(LongIntegers, KeepEveryDigit) {
  for (const char* start :
       {"90071992547409930", "-90071992547409930", "123456789012345678901234"}) {
    std::string text = "device,y\n";
    for (int i = 0; i < 240; ++i) text += fmt::format("{}{:02},{}\n", start, i % 24, i % 2);
    EXPECT_EQ(distinct_ids(batch_of(text)), 24) << start;
  }
  EXPECT_THAT(
      batch_of("a,y\n1,9007199254740993001\n2,9007199254740993002\n3,9007199254740993002\n").labels,
      ElementsAre(0, 1, 1));
}

TEST(Lists, GiveAFeatureForEachItemHoweverTheyAreWritten) {
  const Batch plain = batch_of("tags,y\n101|205|133,0\n205,1\n,1\n133|7,0\n", {.lists = {"Tags"}});
  EXPECT_THAT(plain.offsets, ElementsAre(0, 3, 4, 4, 6));
  EXPECT_EQ(distinct_ids(plain), 4);
  for (const char* text :
       {"tags,y\n\"101,205,133\",0\n205,1\n,1\n\"133, 7\",0\n",
        "tags,y\n101 205 133,0\n205,1\n,1\n133  7,0\n",
        "tags\ty\n['101', '205', '133']\t0\n['205']\t1\n[]\t1\n['133', '7']\t0\n",
        "tags,y\n101;205;133;,0\n205;,1\n,1\n133;7;,0\n"}) {
    SCOPED_TRACE(text);
    expect_same(batch_of(text, {.lists = {"tags"}}), plain);
  }
}

TEST(Lists, WithoutTheFlagGetAMessageThatAmountsDoNot) {
  const auto notices = [](const char* form, int first, int values) {
    Random random(1);
    std::string text = "kind,tags,y\n";
    const auto draw = [&] { return first + random.below(values); };
    for (int i = 0; i < 2000; ++i)
      text +=
          fmt::format("k,{},{}\n", fmt::format(fmt::runtime(form), draw(), draw(), draw()), i % 2);
    return problem_of(text).notices;
  };
  EXPECT_THAT(notices("t{}|t{}|t{}", 0, 30), Contains(HasSubstr("give --list")));
  EXPECT_THAT(notices("\"{},{},{}\"", 100, 200), Contains(HasSubstr("give --list")));
  EXPECT_THAT(notices("\"1,{:03},{:03}\"", 0, 1000), IsEmpty());
}

TEST(Weights, AreRelativeToTheirMeanAndNoFeature) {
  const std::string text = "a,w,y\np,10,0\nq,30,1\np,20,1\nq,20,0\n";
  const Batch batch = batch_of(text, {.weight = "W"});
  EXPECT_THAT(batch.weights, ElementsAre(0.5, 1.5, 1, 1));
  EXPECT_EQ(batch.ids, batch_of(text, {.ignore = {"w"}}).ids);
  EXPECT_THAT(test_batch(with_test(text, "a,y\np,1\n", {.weight = "w"})).weights, ElementsAre(1));
  for (const std::string bad : {"-1", "", "heavy"}) {
    EXPECT_THAT(error_in(text + "p," + bad + ",0\n", {.weight = "w"}),
                HasSubstr("data:6: the weight"));
  }
  EXPECT_THAT(error_in("a,w,y\np,0,0\nq,0,1\n", {.weight = "w"}), HasSubstr("every weight is 0"));
  EXPECT_THAT(batch_of("1:3 5:1\n0 6:1\n0:0 5:1\n1:4 7:1\n").weights, ElementsAre(1.5, 0.5, 0, 2));
}

TEST(Libsvm, ATestFileMayHaveAnythingForItsLabels) {
  for (const char* train :
       {"+1 1:1 4:1\n-1 1:1 5:1\n-1 1:1 6:1\n", "+1:2 1:1 4:1\n-1:1 1:1 5:1\n-1:1 1:1 6:1\n"}) {
    for (const char* test :
         {"1:1 4:1\n1:1 5:1\n1:1 6:1\n", "? 1:1 4:1\n? 1:1 5:1\n? 1:1 6:1\n",
          "0 1:1 4:1\n0 1:1 5:1\n0 1:1 6:1\n", "1 1:1 4:1\n2 1:1 5:1\n3 1:1 6:1\n",
          "row-a 1:1 4:1\nrow-b 1:1 5:1\nrow-c 1:1 6:1\n"}) {
      const Problem problem = with_test(train, test);
      EXPECT_FALSE(problem.test_has_labels) << test;
      EXPECT_EQ(test_batch(problem).ids, batch_of(train).ids) << test;
    }
    expect_same(test_batch(with_test(train, train)), batch_of(train));
  }
}

}  // namespace
}  // namespace gradsum::train
