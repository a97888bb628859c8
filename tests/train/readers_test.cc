#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "tests/train/support.h"

namespace gradsum::train {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Categories, SurviveASpreadsheet) {
  const std::string other = "7\tno\t2\n";
  expect_all_read_as("1046\ttrue\t1\n" + other,
                     {"1,046\tTRUE\t1\n" + other, "1.046\tTrue\t1\n" + other,
                      "1\u00a0046\t\u00a0true\u00a0\t1\n" + other});
}

TEST(Categories, SpeltAnotherWayInTheTestFileGetANotice) {
  std::string train = "day,y\n";
  for (int i = 0; i < 20; ++i) train += "2024-01-13,0\n2024-01-14,1\n";
  const auto notices = [&](const std::string& test) { return with_test(train, test).notices; };
  EXPECT_THAT(notices(train + "2024-01-15,0\n"), testing::IsEmpty());
  EXPECT_THAT(notices("day,y\n13/01/2024,0\n14/01/2024,1\n"),
              ElementsAre(HasSubstr("test:2: the column \"day\" often has values")));
}

TEST(Splitter, FindsSeparatorsAtEveryOffset) {
  Splitter splitter;
  for (std::size_t size = 0; size < 140; ++size) {
    // These bytes differ from a comma in the lowest or the highest bit alone.
    const std::string first(size, '-');
    const std::string last(140 - size, '\xac');
    const std::string record = first + ",," + last;
    const Cells cells = splitter.split(record, ",");
    EXPECT_THAT(std::vector(cells.begin(), cells.end()), ElementsAre(first, "", last));
  }
}

TEST(Splitter, GivesARecordWhoseFirstQuoteNeverClosesOneCell) {
  EXPECT_EQ(Splitter().split(R"("a"b,2)", ",").size(), 1);
  EXPECT_THAT(error_in("\"a\"b,2,3\n1,2,3\n1,3,4\n2,2,5\n1,2,3\n\"a\"b,2,3\n"),
              HasSubstr("data:6: expected at least 3 fields"));
}

TEST(Ratings, GiveOneIdToEachUserAndEachItem) {
  const Batch batch = batch_of("7::7::4::99\n7::07::-1.5::99\n");
  EXPECT_THAT(batch.labels, ElementsAre(4, -1.5));
  ASSERT_EQ(batch.ids.size(), 4);
  EXPECT_EQ(batch.ids[0], batch.ids[2]);
  EXPECT_EQ(std::set(batch.ids.begin(), batch.ids.end()).size(), 3);
}

TEST(Ratings, ReadTheSameHoweverTheyWereSaved) {
  expect_all_read_as("ann,1,4.5\nbob,2,3\n",
                     {"ann::1::4.5::978\nbob::2::3::979", "ann\t1\t4.5\r\nbob\t2\t3\r\n",
                      "ann 1  4.5\n\n bob 2 3 \n", "ann;1;4,5\n;;\nbob;2;3\n",
                      "\xef\xbb\xbf\"ann\",\"1\",\"4.5\"\nbob,2,3\n", "ann|1|4.5\rbob|2|3\r",
                      "ann,1.0,4.5,9,\nbob,2.0,3,9,\n",
                      "Ratings in 2024\n\nUser,Item,Rating\nann,1,4.5\nbob,2,3\n"});
}

TEST(Ratings, MalformedLinesAreNamed) {
  const LayoutOptions ratings{.format = Format::ratings};
  EXPECT_EQ(error_in("1,2,3\n\n1,2\n", ratings),
            "data:3: expected at least 3 fields separated by \",\", found 2");
  EXPECT_EQ(error_in("1,2,good\n1,2,3\n", ratings), "data:1: the label \"good\" is not a number");
  EXPECT_EQ(error_in("1,2,3\n1,2,nan\n", ratings), "data:2: the label is missing: \"nan\"");
  EXPECT_EQ(error_in("1,2,3\n1,,4\n", ratings), "data:2: the item is missing");
  EXPECT_EQ(error_in("1\t2\t3\t99\n1\t2\t\t99\n"), "data:2: the label is missing: \"\"");
  EXPECT_THAT(error_in("#REF!,2,x\n1,2,3\n", ratings), HasSubstr("data:1: "));
}

TEST(Csv, ReadsTheSameHoweverItWasSaved) {
  expect_all_read_as(
      "size,town,label\n1.5,New York,yes\n2,Rome,no\n3,Rome,no\n",
      {"SIZE;Town;Label\r\n1,5;New York;YES\r\n2;Rome;No\r\n3;Rome;no\r\n",
       "Sales by label,,\n,,\nsize,town,label\n1.5,New York,yes\n2,Rome,no\n3,Rome,no",
       "size, town, label,\n1.5, \"New York\", yes.,\n2, Rome, no,\n3, Rome, no,\n",
       "label\tsize\ttown\nTrue\t1.5\tNew York\nFalse\t2\tRome\nFalse\t3\tRome\n"});
}

TEST(Csv, QuotedCellsHoldSeparatorsQuotesAndLineEnds) {
  const std::string text = "a,label\n\"x,\n\n\"\"y\",1\n5\" disk,0\n\"5\"\" disk\",0\n";
  const Batch batch = batch_of(text);
  EXPECT_THAT(batch.labels, ElementsAre(1, 0, 0));
  EXPECT_EQ(batch.ids[1], batch.ids[2]);
  EXPECT_THAT(error_in(text + "x,1,2\n"), HasSubstr("data:7: expected 2 fields"));
  EXPECT_EQ(error_in(text + "\"x,1\ny,0\n"), "data:7: a quote is never closed");
}

TEST(Csv, OtherFilesAreMatchedByColumnName) {
  const std::string train = "a,b,c,y\n1,p,k,0\n2,q,l,1\n";
  const auto read = [&](const std::string& test) {
    return with_test(train, test, {.ignore = {"C"}});
  };
  const Problem problem = read("y;B;extra;a\n0;p;z;1\n1;q;z;2\n");
  expect_same(parse_all(*problem.test, *problem.parser),
              parse_all(*problem.train, *problem.parser));
  EXPECT_FALSE(read("a,b\n1,p\n").test_has_labels);
  EXPECT_EQ(test::error_of([&] { read("a,y\n1,0\n"); }),
            "test:1: the header lacks the column \"b\"");
}

TEST(Csv, MissingMarkersAreOneFeature) {
  const Batch batch = batch_of("a,y\n1,0\n2,1\n?,0\n,0\nNA,1\n");
  EXPECT_EQ(batch.ids[2], batch.ids[3]);
  EXPECT_EQ(batch.ids[2], batch.ids[4]);
  EXPECT_EQ(std::set(batch.ids.begin(), batch.ids.end()).size(), 3);
}

TEST(Csv, NumbersDoNotDependOnTheirUnitAndOutliersStaySmall) {
  const auto in_unit = [](double unit) {
    std::string text = "a,y\n";
    for (int i = 0; i < 500; ++i) text += fmt::format("{},{}\n", unit * std::exp(i / 20.0), i % 2);
    return batch_of(text + fmt::format("{},0\n", unit * 1e40));
  };
  const Batch batch = in_unit(1);
  expect_same(in_unit(0x1p-60), batch);
  EXPECT_GT(std::set(batch.ids.begin(), batch.ids.end()).size(), 6);
  EXPECT_THAT(batch.values, testing::Each(testing::FloatNear(0, 10)));
}

TEST(Csv, ColumnsThatOnlyTellRowsApartAreLeftOut) {
  std::string text = "row_id,name,user_id,y\n";
  for (int i = 0; i < 100; ++i) text += fmt::format("{0},n{0},{1},{2}\n", i, i / 2, i % 2);
  EXPECT_THAT(problem_of(text).notices, ElementsAre(HasSubstr("row_id"), HasSubstr("name")));
  const Batch batch = batch_of(text);
  EXPECT_EQ(std::set(batch.ids.begin(), batch.ids.end()).size(), 50);
}

TEST(Csv, TextAmongNumbersGetsANotice) {
  EXPECT_THAT(problem_of("a,y\n1,0\nabout 2,1\n3,0\n").notices,
              ElementsAre(HasSubstr("data:3: the column \"a\" mixes")));
}

TEST(Csv, UnknownColumnsAreNamed) {
  EXPECT_THAT(error_in("a,paid\n1,Y\n2,N\n", {.format = Format::csv}), HasSubstr("check --label"));
  EXPECT_THAT(error_in("a,b\n1,0\n", {.label = "c"}), HasSubstr("names the column \"c\""));
  EXPECT_THAT(error_in("a,y\n1,0\n", {.ignore = {"z"}}), HasSubstr("--ignore names \"z\""));
  EXPECT_THAT(error_in("a,b,c\n1,2,3\n"), HasSubstr("give --format"));
}

TEST(Libsvm, ReadsTheSameWithAnyTwoLabelsAndWithExtras) {
  expect_all_read_as(
      "1 3:1 9:1\n0 4:1\n",
      {"+1 3:1 9:1 \n-1 4:1 \n", "2 3:1 9:1.0\r\n1 4:1 5:0\r\n",
       "# about\n4 qid:1 3:1\t9:1 # 7:1\n2.0 qid:2 4:1", "1 3:250 9:250\n0 4:250\n"});
}

TEST(Libsvm, FieldsKeepEqualIndexesApart) {
  const Batch batch = batch_of("1 0:5:1 1:5:1\n0 0:5:1\n0\n");
  EXPECT_THAT(batch.offsets, ElementsAre(0, 2, 3, 3));
  EXPECT_NE(batch.ids[0], batch.ids[1]);
  EXPECT_EQ(batch.ids[0], batch.ids[2]);
}

TEST(Fields, AreColumnsOrLibffmsOwnOrHashesOfIndexes) {
  EXPECT_THAT(batch_of("a,b,y\n1,p,0\n2,p,1\n3,q,1\n?,q,0\n").fields,
              ElementsAre(0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 1));
  EXPECT_THAT(batch_of("1 2:5:1 0:5:1\n0 2:6:1\n").fields, ElementsAre(2, 0, 2));

  std::string row;
  for (int i = 0; i < 300; ++i) row += fmt::format(" {}:1", i);
  const Problem problem = problem_of("0" + row + "\n1" + row);
  const Batch batch = parse_all(*problem.train, *problem.parser);
  const std::set used(batch.fields.begin(), batch.fields.end());
  EXPECT_EQ(std::ssize(used), problem.parser->fields());
  EXPECT_EQ(*used.rbegin(), 15);
  EXPECT_TRUE(std::equal(&batch.fields[0], &batch.fields[300], &batch.fields[300]));
}

TEST(Libsvm, MalformedFeaturesAreNamed) {
  for (const std::string word : {"3", "3:", "x:1", "-3:1", "3:nan", "1:2:3:4"}) {
    EXPECT_THAT(error_in("1 1:1\n0 1:1 " + word + "\n"),
                testing::AllOf(HasSubstr("data:2: "), HasSubstr(quote(word))));
  }
  EXPECT_EQ(error_in("1 1:1\n0:2:1 3:1\n"), "data:2: expected a label, found \"0:2:1\"");
}

TEST(Criteo, HasThirtyNineFeaturesWithEmptyCellsAmongThem) {
  const std::string rows = criteo_row("0", "-1") + criteo_row("1", "");
  EXPECT_EQ(problem_of(rows).learnt.schema.format, Format::criteo);
  EXPECT_THAT(batch_of(rows).offsets, ElementsAre(0, 39, 78));
  EXPECT_EQ(error_in(rows + criteo_row("1", "x")), "data:3: field 2 is \"x\", not a number");
  EXPECT_EQ(error_in(rows + "1\t2\n"), "data:3: expected 40 fields separated by tabs, found 2");
}

TEST(Labels, ThePositiveClassIsAYesOrTheRarerOrTheOneNamed) {
  EXPECT_THAT(batch_of("a,y\n1,Yes\n1,Yes\n1,No\n").labels, ElementsAre(1, 1, 0));
  EXPECT_THAT(batch_of("a,y\n1,ham\n1,ham\n1,spam\n").labels, ElementsAre(0, 0, 1));
  EXPECT_THAT(batch_of("a,y\n1,p\n1,q\n1,r\n", {}, {.positive = "Q"}).labels, ElementsAre(0, 1, 0));
}

TEST(Labels, AmountsAreARegressionAndSeveralClassesAnError) {
  EXPECT_EQ(problem_of("0.5 1:1\n1.5 1:1\n7 1:1\n").labels.task(), Task::regression);
  const std::string codes = "1 1:1\n2 1:1\n3 1:1 2:1 3:1 4:1\n";
  EXPECT_THAT(error_in(codes), HasSubstr("more than two classes"));
  EXPECT_THAT(batch_of(codes, {}, {.task = Task::regression}).labels, ElementsAre(1, 2, 3));
  EXPECT_THAT(error_in("1 1:1\n1 2:1\n"), HasSubstr("two classes are needed"));
}

TEST(Labels, AClassOfOneRowIsFoundAndAStrayLabelReported) {
  std::string zeros;
  std::string both;
  for (int i = 0; i < 200'000; ++i) zeros += "0 1:1\n";
  for (int i = 0; i < 50; ++i) both += "0 1:1\n1 1:1\n";
  EXPECT_EQ(problem_of(zeros + "1 1:1\n").labels.positive(), "1");
  EXPECT_THAT(error_in(both + "0.5 1:1\n"), HasSubstr("data:101: the label \"0.5\" is neither"));
}

/// A column of 300 integers, each in three rows.
std::string repeated_integers(const std::string& name) {
  std::string text = name + ",y\n";
  for (int i = 0; i < 900; ++i) text += fmt::format("{},{}\n", i / 3, i % 2);
  return text;
}

TEST(Csv, IntegersThatRepeatAlsoGetAFeatureForEachValue) {
  for (const char* name : {"shop", "paid", "VALID"}) {
    const Batch batch = batch_of(repeated_integers(name));
    EXPECT_EQ(batch.ids.size(), 3 * 900) << name;
    EXPECT_GT(std::set(batch.ids.begin(), batch.ids.end()).size(), 300) << name;
  }
}

TEST(Csv, ColumnsNamedAsIdsOrByTheUserAreOnlyCategories) {
  for (const char* name : {"user", "Item", "shopId", "AdID"}) {
    EXPECT_EQ(batch_of(repeated_integers(name)).ids.size(), 900) << name;
  }
  const std::string text = repeated_integers("shop");
  EXPECT_EQ(batch_of(text, {.categorical = {"Shop"}}).ids.size(), 900);
  EXPECT_THAT(error_in(text, {.categorical = {"z"}}), HasSubstr("--categorical names \"z\""));
  EXPECT_THAT(error_in(text, {.categorical = {"y"}}), HasSubstr("names the label"));
}

TEST(Csv, ARowOfNumbersIsAHeaderOnlyIfTheUserNamesItsLabel) {
  const std::string text = "34,M,Y,5000,0\n49,M,Y,1100,1\n38,M,N,1700,1\n";
  EXPECT_THAT(error_in(text), HasSubstr("data:1: this row holds too many numbers"));
  EXPECT_EQ(problem_of(text, {.label = "y"}).learnt.schema.label, "y");
}

TEST(Csv, AnEmptyRowCountsOnlyInATestFileWithoutLabels) {
  const std::string train = "a,b,y\n1,p,0\n,,\n2,q,1\n";
  EXPECT_EQ(with_test(train, train).test->rows(), 2);
  const Problem problem = with_test(train, "a,b\n1,p\n,\n\n2,q\n");
  EXPECT_EQ(test_batch(problem).size(), 3);
  EXPECT_THAT(problem.notices, ElementsAre(HasSubstr("test:3: every cell is empty")));
}

TEST(Csv, AQuoteThatSwallowsRowsGetsANotice) {
  const std::string top = "a,b,y\n1,p,0\n2,p,1\n";
  EXPECT_THAT(problem_of(top + "3,\"big,0\n4,p,1\n5,big\",0\n").notices,
              testing::Contains(HasSubstr("data:4: a quote joins lines")));
  EXPECT_THAT(problem_of(top + "3,\"two\nlines\",0\n").notices, testing::IsEmpty());
}

TEST(Ratings, InferredWithoutAHeaderGetANotice) {
  EXPECT_THAT(problem_of("1,2,3\n1,3,4\n").notices, ElementsAre(HasSubstr("data has no header")));
  EXPECT_THAT(problem_of("1,2,3\n1,3,4\n", {.format = Format::ratings}).notices,
              testing::IsEmpty());
  EXPECT_THAT(problem_of("user,item,rating\n1,2,3\n1,3,4\n").notices, testing::IsEmpty());
}

TEST(Ratings, AFirstRowWithoutItsRatingIsNoHeader) {
  EXPECT_EQ(error_in("alice,matrix,NA\nbob,up,3\ncy,up,4\n"),
            "data:1: the label is missing: \"NA\"");
}

TEST(Ratings, ATestFileOfTwoColumnsHasNoLabels) {
  const std::string train = "who,what,rating\n1,7,4\n2,8,3\n";
  for (const char* test :
       {"1,7\n2,8\n", "1 7\n2 8\n", "u\ti\n1\t7\n2\t8\n", "what,who\n7,1\n8,2\n"}) {
    const Problem problem = with_test(train, test);
    EXPECT_FALSE(problem.test_has_labels) << test;
    EXPECT_EQ(test_batch(problem).ids, batch_of(train).ids) << test;
  }
  EXPECT_THAT(test::error_of([&] { test_batch(with_test(train, "1,7\n2,8,3\n")); }),
              HasSubstr("test:1: expected at least 3"));
}

TEST(Criteo, ATestFileWithoutTheFirstColumnHasNoLabels) {
  const std::string first = criteo_row("0", "1");
  const std::string second = criteo_row("1", "0");
  const Problem problem = with_test(first + second, first.substr(2) + second.substr(2));
  EXPECT_FALSE(problem.test_has_labels);
  EXPECT_EQ(test_batch(problem).ids, batch_of(first + second).ids);

  const std::string trimmed = first.substr(0, first.size() - 2);
  EXPECT_THAT(test::error_of([&] { test_batch(with_test(first + second, trimmed)); }),
              HasSubstr("expected 40 fields"));
}

TEST(Libsvm, NarrowRowsWithSeveralLabelsAreRatings) {
  const Problem problem = problem_of("5 0:1 943:1\n1 1:1 944:1\n3 2:1 943:1\n");
  EXPECT_EQ(problem.labels.task(), Task::regression);
  EXPECT_THAT(problem.notices, ElementsAre(HasSubstr("read as amounts")));
}

TEST(Libsvm, SeveralLabelsInARowAreRefused) {
  EXPECT_THAT(error_in("1 1:1\n2 1:1\n1,2 1:1\n"), HasSubstr("data:3: expected one label"));
}

TEST(Labels, ThatCountUpGetANoticeUnlessTheTaskIsGiven) {
  std::string text = "a,y\n";
  for (int i = 1; i <= 26; ++i) text += fmt::format("p,{}\n", i);
  EXPECT_THAT(problem_of(text).notices, ElementsAre(HasSubstr("26 different integers")));
  EXPECT_THAT(problem_of(text, {}, {.task = Task::regression}).notices, testing::IsEmpty());
  EXPECT_THAT(problem_of(text + "p,40\n").notices, testing::IsEmpty());
}

TEST(Files, ThatHoldNoTextAreRefused) {
  EXPECT_EQ(error_in(" \n\n"), "data: has no rows");
  EXPECT_EQ(error_in("a,y\n"), "data: has no rows");
  EXPECT_THAT(error_in(std::string("a\0,\0y\0", 6)), HasSubstr("is not UTF-8 text"));
  EXPECT_EQ(
      error_in("1 1:1\n" + std::string(record_bytes_max + 1, '1'), {.format = Format::libsvm}),
      "data:2: the line is over the limit of 16 MiB");
  EXPECT_THAT(test::error_of([] { Source::file(Folder().path("absent")); }),
              HasSubstr("absent: No such file"));
}

}  // namespace
}  // namespace gradsum::train
