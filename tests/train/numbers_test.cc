#include "tests/train/support.h"

namespace gradsum::train {
namespace {

using testing::ElementsAre;

TEST(Numbers, AreReadInTheirUsualSpellings) {
  EXPECT_EQ(parse_number("+1"), 1);
  EXPECT_EQ(parse_number("-2.5e-3"), -0.0025);
  for (const char* text : {"", "+", "+-1", "1x", "nan", "inf", "1e999", "1,5"}) {
    EXPECT_EQ(parse_number(text), std::nullopt) << text;
  }
}

TEST(Numbers, InCellsNeedTheDecimalMarkOnlyIfTheyAreAmbiguous) {
  for (const Decimal decimal : {Decimal::point, Decimal::comma}) {
    for (const char* text : {"-1,234.5", "-1.234,5", "\u22121234.5", "-1\u00a0234,5", "1 234,50-",
                             "(1'234.5)", "-1,2345e3"}) {
      EXPECT_EQ(parse_cell(text, decimal), -1234.5) << text;
      EXPECT_FALSE(is_ambiguous(text)) << text;
    }
    EXPECT_EQ(parse_cell("0,125", decimal), 0.125);
    EXPECT_EQ(parse_cell("1.234.567", decimal), 1234567);
    for (const char* text : {"-", "--1", "(-1)", "1,2,3", "12 34", "1.2.2024", "2024-01", "1)"}) {
      EXPECT_EQ(parse_cell(text, decimal), std::nullopt) << text;
    }
  }
  EXPECT_EQ(parse_cell("1.382", Decimal::point), 1.382);
  EXPECT_EQ(parse_cell("1.382", Decimal::comma), 1382);
  EXPECT_EQ(parse_cell("1,382", Decimal::point), 1382);
  EXPECT_EQ(parse_cell("1,382", Decimal::comma), 1.382);
  EXPECT_EQ(decimal_shown("192.168.100.200"), Decimal::unknown);
}

TEST(Numbers, TakeTheDecimalMarkFromTheRestOfTheFile) {
  expect_all_read_as("a,b,y\n1382,0.5,7\n900,1,1500\n2000,2,30\n",
                     {"a;b;y\n1.382;0,5;7\n900;1;1.500\n2.000;2;30\n",
                      "a;b;y\n1,382;0.5;7\n900;1;1,500\n2,000;2;30\n",
                      "a\tb\ty\n1\u00a0382\t0,5\t7\u00a0\n900\t1\t1\u202f500\n2 000\t2\t30\n"});
  expect_all_read_as("ann,1,3.125\nbob,2,4\n", {"ann\t1\t3.125\nbob\t2\t4.000\n"});
  const auto criteo = [](const char* number) {
    return criteo_row("0", number) + criteo_row("1", "900");
  };
  expect_all_read_as(criteo("1382"), {criteo("1.382"), criteo("1,382"), criteo("1\u00a0382")});

  const Problem problem = with_test("a;b;1,5\na;c;2\n", "a;b;1.382\n");
  EXPECT_THAT(parse_all(*problem.test, *problem.parser).labels, ElementsAre(1382));
}

TEST(Numbers, ThatNothingSettlesAreAnErrorUntilTheUserDoes) {
  const std::string text = "ann;1;900\nbob;2;1.382\n";
  EXPECT_EQ(error_in(text),
            "data:2: \"1.382\" could be 1.382 or 1382; give --decimal point or --decimal comma");
  EXPECT_THAT(batch_of(text, {.decimal = Decimal::comma}).labels, ElementsAre(900, 1382));
  EXPECT_THAT(batch_of(text, {.decimal = Decimal::point}).labels, ElementsAre(900, 1.382));
}

TEST(Numbers, MayHaveOneCurrencyOrPercentSign) {
  for (const char* text : {"-$1,234.5", "$-1234.5", "($1,234.50)", "-1.234,5 \u20ac", "-1234.5%"}) {
    EXPECT_EQ(parse_cell(text), -1234.5) << text;
  }
  for (const char* text : {"$", "%", "%5", "$$5", "$5%", "$x"}) {
    EXPECT_EQ(parse_cell(text), std::nullopt) << text;
  }
  expect_all_read_as("a,b,y\n1.5,2,0\n3,4.5,1\n9,7,1\n",
                     {"a,b,y\n$1.50,2%,0\n$3,4.5%,1\n$9,7%,1\n"});
}

}  // namespace
}  // namespace gradsum::train
