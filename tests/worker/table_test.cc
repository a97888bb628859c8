#include <cmath>
#include <limits>
#include <optional>

#include "tests/worker/rows.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;

void alone(const std::function<void(Worker&)>& function) { EXPECT_EQ(run({}, function), 0); }

TEST(Table, IdsThatAFloatWouldMergeStayApart) {
  alone([](Worker& worker) {
    const Table table = worker.table(counter());
    const Ids ids = {16777216, 16777217, (1LL << 32) + 5, 5, (1LL << 53) + 1, -1, INT64_MIN, 0};
    table.push(ids, Floats{1, 2, 3, 4, 7, 8, 9, 10});
    worker.step();
    EXPECT_THAT(rows(table, ids), ElementsAre(-1, -2, -3, -4, -7, -8, -9, -10));
    EXPECT_THAT(rows(table, {1LL << 53}), ElementsAre(0));
  });
}

TEST(Table, ABadPushNamesItsCauseAndChangesNothing) {
  alone([](Worker& worker) {
    const Table table = worker.table({.name = "t", .dim = 1, .rows = 10, .optimizer = Sgd{1}});
    const auto error = [&](const Ids& ids, const Floats& gradients) {
      return error_of([&] { table.push(ids, gradients); });
    };
    EXPECT_THAT(error({3, 10}, {1, 1}), AllOf(HasSubstr("table \"t\""), HasSubstr("id 10")));
    EXPECT_THAT(error({3, -1}, {1, 1}), HasSubstr("id -1"));
    EXPECT_THAT(error({3, 4}, {1, 1, 1}), AllOf(HasSubstr("expected 2"), HasSubstr("got 3")));
    EXPECT_THAT(error({3, 4}, {1, NAN}), HasSubstr("NaN for id 4"));
    EXPECT_THAT(error({3, 4, 4}, {1, INFINITY, -INFINITY}), HasSubstr("infinity for id 4"));
    EXPECT_THAT(error({3, 4, 4}, {1, 3e38F, 3e38F}), HasSubstr("id 4 add up to infinity"));
    table.push(Ids{5}, Floats{3e38F});
    EXPECT_THAT(error({3, 5}, {1, 3e38F}), HasSubstr("id 5 add up to infinity"));
    EXPECT_THAT(error_of([&] { table.pull(Ids{10}); }), HasSubstr("id 10"));
    EXPECT_THAT(error_of([&] { table.pull(Tensor::zeros({1})); }), HasSubstr("float32"));
    EXPECT_THAT(error_of([&] { table.push(Ids{3}, Tensor::zeros({1, 2})); }), HasSubstr("(1, 2)"));
    EXPECT_THAT(error_of([&] { table.set_lr(-1); }), HasSubstr("lr"));
    worker.step();
    EXPECT_THAT(rows(table, {3, 4, 5}), ElementsAre(0, 0, -3e38F));
    table.push(Ids{3}, Floats{2});
    worker.step();
    EXPECT_THAT(rows(table, {3}), ElementsAre(-2));
  });
}

TEST(Table, TheOptimizerRunsOnceForEachDistinctRowOfAStep) {
  alone([](Worker& worker) {
    const Table table =
        worker.table({.name = "t", .dim = 1, .optimizer = Adagrad{.lr = 1, .eps = 0}});
    table.push(Ids{3, 3, 4}, Floats{1, 2, 1});
    table.push(Ids{4}, Floats{2});
    worker.step();
    EXPECT_THAT(rows(table, {3, 4}), ElementsAre(-1, -1));
  });
}

TEST(Table, MomentumAndWeightDecayLeaveUntouchedRowsAlone) {
  alone([](Worker& worker) {
    const Table table =
        worker.table({.name = "t",
                      .dim = 1,
                      .optimizer = Sgd{.lr = 1, .momentum = 0.5, .weight_decay = 0.25},
                      .init = Constant{4}});
    table.push(Ids{1, 2}, Floats{1, 1});
    worker.step();
    table.push(Ids{2}, Floats{0});
    worker.step();
    EXPECT_THAT(rows(table, {0, 1, 2}), ElementsAre(4, 2, 0.5));
  });
}

TEST(Table, APushStartsFromTheValueThatAPullShowed) {
  alone([](Worker& worker) {
    const Table table =
        worker.table({.name = "t", .dim = 3, .optimizer = Sgd{1}, .init = Normal{}});
    const Floats before = rows(table, {42});
    table.push(Ids{42}, Floats{0, 0, 1});
    worker.step();
    EXPECT_NE(before[0], before[1]);
    EXPECT_THAT(rows(table, {42}), ElementsAre(before[0], before[1], before[2] - 1));
  });
}

TEST(Table, TakesIdsOfAnyShapeAndGradientsOfAnyLayout) {
  alone([](Worker& worker) {
    const Table table = worker.table({.name = "t", .dim = 2, .rows = 3, .optimizer = Sgd{1}});
    const Tensor ids = Tensor::from(std::vector{2, 0, 2, 1}, Shape{2, 2}).transpose();
    EXPECT_EQ(table.pull(ids).shape(), (Shape{2, 2, 2}));
    EXPECT_EQ(table.pull(Ids{}).shape(), (Shape{0, 2}));
    EXPECT_EQ(table.pull(Tensor::zeros({}, DType::int64)).shape(), (Shape{2}));
    table.push(ids, Tensor::from(Floats{1, 2}).astype(DType::bfloat16).broadcast_to({2, 2, 2}));
    table.push(Tensor::full({3, 2}, 10, DType::float64));
    table.push(IndexedSlices(Tensor::from(Ids{0}), Tensor::full({1, 2}, 100), 3));
    table.push(Ids{}, Floats{});
    worker.step();
    EXPECT_THAT(rows(table, {0, 1, 2}), ElementsAre(-111, -112, -11, -12, -12, -14));
  });
}

TEST(Table, TakesListsAndAnyRangeOfWideIntegers) {
  alone([](Worker& worker) {
    const Table table = worker.table(counter());
    table.push({0}, {1});
    table.push({}, {});
    table.push(std::vector<std::uint64_t>{~0ULL}, std::array{2.0F});
    table.push(Tensor::from(Ids{5}, {}), Floats{3});
    worker.step();
    EXPECT_THAT(table.pull({0, -1, 5}).to_vector<float>(), ElementsAre(-1, -2, -3));
    EXPECT_THAT(table.pull(std::vector{-1}).to_vector<float>(), ElementsAre(-2));
  });
}

TEST(Table, TheErrorDoesNotGrowWithTheNumberOfPushes) {
  alone([](Worker& worker) {
    const Table table = worker.table(counter());
    const Parameter parameter = worker.parameter({.name = "p", .optimizer = Sgd{1}});
    for (int push = 0; push < 20'000; ++push) {
      table.push({7}, {0.1F});
      parameter.push({0.1F});
    }
    worker.step();
    EXPECT_THAT(rows(table, {7}), ElementsAre(FloatEq(-2000)));
    EXPECT_FLOAT_EQ(*parameter.pull().data<float>(), -2000);
  });
}

TEST(Table, AChangedIdBufferIsNotMistakenForTheLatestPull) {
  alone([](Worker& worker) {
    const Table table = worker.table(counter());
    Ids ids = {1, 2, 1};
    table.pull(ids);
    ids[2] = 2;
    Floats gradients = {1, 2, 4};
    table.push(ids, gradients);
    ids[0] = 9;
    gradients[0] = 9;
    worker.step();
    EXPECT_THAT(rows(table, {1, 2, 9}), ElementsAre(-1, -6, 0));
  });
}

TEST(Table, AFutureHoldsTheStepInWhichItWasAskedAndALookupServesManyTables) {
  alone([](Worker& worker) {
    const Table a = worker.table(counter("a"));
    const Table b = worker.table(counter("b"));
    const Lookup lookup = a.lookup(Ids{8, 8});
    a.push(lookup, Floats{1, 2});
    b.push(lookup, Floats{3, 4});
    const Future before = a.pull_async(lookup);
    worker.step();
    EXPECT_THAT(before.get().to_vector<float>(), ElementsAre(0, 0));
    EXPECT_THAT(b.pull(lookup).to_vector<float>(), ElementsAre(-7, -7));
    EXPECT_EQ(before.get().address(), before.get().address());
  });
}

TEST(Table, BadOptionsAreRefusedAndTheJobGoesOn) {
  alone([](Worker& worker) {
    const auto error = [&](const TableOptions& options) {
      return error_of([&] { worker.table(options); });
    };
    EXPECT_THAT(error({.dim = 1}), HasSubstr("name"));
    EXPECT_THAT(error({.name = "t"}), HasSubstr("dim"));
    EXPECT_THAT(error({.name = "t", .dim = 1, .rows = -1}), HasSubstr("rows"));
    EXPECT_THAT(error({.name = "t", .dim = 1, .optimizer = Adam{.lr = NAN}}), HasSubstr("lr"));
    EXPECT_THAT(error({.name = "t", .dim = 1, .init = Uniform{2, 1}}), HasSubstr("low=2"));
    EXPECT_THAT(error_of([&] { worker.parameter({.name = "p", .optimizer = RowwiseAdagrad{}}); }),
                HasSubstr("use Adagrad"));
    worker.table(counter()).push(Ids{1}, Floats{1});
    EXPECT_THAT(error({.name = "t", .dim = 2}), AllOf(HasSubstr("dim=1"), HasSubstr("dim=2")));
    worker.step();
    EXPECT_THAT(rows(worker.table(counter()), {1}), ElementsAre(-1));
  });
}

TEST(Table, AHandleThatOutlivesItsJobThrows) {
  std::optional<Table> table;
  Tensor kept;
  alone([&](Worker& worker) {
    table = worker.table({.name = "t", .dim = 1, .init = Constant{2}});
    kept = table->pull(Ids(100'000));
  });
  EXPECT_THAT(error_of([&] { table->pull(Ids{1}); }), HasSubstr("job has ended"));
  EXPECT_EQ(kept.data<float>()[99'999], 2);
}

TEST(Parameter, SumsThePushesOfAStepAndRefusesBadOnes) {
  alone([](Worker& worker) {
    const Parameter bias =
        worker.parameter({.name = "b", .optimizer = Sgd{0.1}, .init = Constant{1}});
    bias.push(Floats{1});
    EXPECT_THAT(error_of([&] { bias.push(Floats{NAN}); }), HasSubstr("NaN"));
    EXPECT_THAT(error_of([&] { bias.push(Floats{1, 2}); }), HasSubstr("got 2"));
    bias.push(Tensor::full({}, 2));
    worker.step();
    EXPECT_EQ(bias.pull().shape(), Shape{});
    EXPECT_THAT(bias.pull().to_vector<float>(), ElementsAre(FloatEq(0.7F)));
    const Parameter empty = worker.parameter({.name = "e", .shape = {0, 3}});
    empty.push(Floats{});
    worker.step();
    EXPECT_EQ(empty.pull().shape(), (Shape{0, 3}));
  });
}

TEST(Run, PrintsWhatWasThrownAndReturnsOne) {
  testing::internal::CaptureStderr();
  EXPECT_EQ(run({}, [](Worker&) { throw std::runtime_error("no luck"); }), 1);
  EXPECT_EQ(run({.servers = -1}, [](Worker&) {}), 1);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              AllOf(HasSubstr("gradsum: no luck"), HasSubstr("servers")));
}

}  // namespace
}  // namespace gradsum::test
