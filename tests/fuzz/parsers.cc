// An input is a line of letters that stand for flags, a training file, a form feed and a test file.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gradsum/worker/connect.h>

#include <algorithm>
#include <cmath>

#include "examples/train/data/problem.h"
#include "examples/train/data/stream.h"
#include "tests/fuzz/target.h"

namespace gradsum::fuzz {
namespace {

using namespace train;

Problem read_with_flags(Worker& worker, const Inputs& inputs, std::string_view letters) {
  LayoutOptions layout;
  LabelOptions labels;
  for (const char letter : letters) {
    if (letter >= '0' && letter <= '3') layout.format = static_cast<Format>(letter - '0');
    if (letter == '.') layout.decimal = Decimal::point;
    if (letter == ',') layout.decimal = Decimal::comma;
    if (letter == ';' || letter == ':' || letter == ' ') layout.separator += letter;
    if (letter == 'l') layout.label = "a";
    if (letter == 'i') layout.ignore = {"b"};
    if (letter == 'c') layout.categorical = {"c"};
    if (letter == 'n') layout.label = "1";
    if (letter == 'L') layout.lists = {"a"};
    if (letter == 'w') layout.weight = "c";
    if (letter == 'K') labels.task = Task::ranking;
    if (letter == 'C') labels.task = Task::classification;
    if (letter == 'R') labels.task = Task::regression;
    if (letter == 'p') labels.positive = "1";
  }
  Problem problem = read_problem(worker, inputs, layout, labels);
  add_test_files(worker, inputs.test, true, problem);
  return problem;
}

Batch parse(const Dataset& dataset, const Problem& problem, const StreamOptions& options,
            std::optional<std::uint64_t> seed) {
  Stream stream(dataset, *problem.parser, options);
  stream.start(seed);
  Batch batch;
  stream.next(dataset.rows()).parse(batch);
  require(std::ssize(batch.labels) == dataset.rows(), "each row gives one example");
  const auto is_finite = [](double value) { return std::isfinite(value); };
  require(std::ranges::all_of(batch.values, is_finite), "features are finite");
  require(std::ranges::all_of(batch.labels, is_finite), "labels are finite");
  require(std::ranges::all_of(
              batch.fields, [&](std::uint32_t field) { return field < problem.parser->fields(); }),
          "fields are in range");
  return batch;
}

template <class Line>
std::string lines(const Line& line) {
  std::string text;
  for (int i = 0; i < 12; ++i) text += line(i);
  return text;
}

}  // namespace

std::vector<std::string> seeds() {
  const std::vector<std::string> files = {
      "a,b,c,label\n" + lines([](int i) {
        return fmt::format("x{},{}.5,{},{}\n", i % 3, i, i * i, i % 2 == 0 ? "yes" : "no");
      }),
      "\xEF\xBB\xBFSales\r\n\r\n\"user id\";price;note;target\r\n" + lines([](int i) {
        return fmt::format("{};\"1.{:03},5 €\";\"a \"\"b\"\"\nc\";({},25)\r\n", i % 4, i, i);
      }),
      "a\tb\tc\ty\n" + lines([](int i) {
        return fmt::format("{}\t${}e-2\t−{}%\t{}\n", i % 5 == 0 ? "NA" : "1'000", i, i, i % 2);
      }),
      lines([](int i) { return fmt::format("{}::{}::{}.5::978300760\n", i % 3, i % 4, i % 5); }),
      "user item rating\n" + lines([](int i) { return fmt::format("u{}  i{} {}\n", i, i / 2, i); }),
      lines(
          [](int i) { return fmt::format("{:+} qid:1 1:{} {}:1 # x\n", i % 2 * 2 - 1, i, i + 2); }),
      lines([](int i) { return fmt::format("{} 0:{}:1 1:{}:0.{}\n", i % 2, i, i + 20, i); }),
      lines([](int i) {
        return fmt::format("{}\t{}\t\t{}\n", i % 2, fmt::join(std::vector(13, i), "\t"),
                           fmt::join(std::vector(25, 'a'), "\t"));
      })};
  std::vector<std::string> inputs;
  inputs.reserve(files.size());
  for (const std::string& file : files) inputs.push_back(fmt::format("\n{0}\f{0}", file));
  return inputs;
}

void consume(std::string_view input) {
  const std::string_view letters = take_until(input, "\n");
  Inputs inputs = {.train = {Source::memory("train", std::string(take_until(input, "\f")))}};
  if (!input.empty()) inputs.test = {Source::memory("test", std::string(input))};
  Worker worker = local({.threads = 1});
  const Problem problem = read_with_flags(worker, inputs, letters);
  const StreamOptions whole = {.window_bytes = 1 << 20};
  const Batch first = parse(*problem.train, problem, whole, std::nullopt);
  parse(*problem.train, problem, {.window_bytes = 64}, 1);
  if (problem.test) parse(*problem.test, problem, whole, std::nullopt);

  with_codes(worker, problem);

  const Problem resumed = reread_problem(worker, inputs, problem.learnt);
  const Batch second = parse(*resumed.train, resumed, whole, std::nullopt);
  require(first.ids == second.ids && first.values == second.values && first.labels == second.labels,
          "a resumed job reads the same examples");
}

}  // namespace gradsum::fuzz
