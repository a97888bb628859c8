#include <mpi.h>

#include <future>
#include <numeric>
#include <random>

#include "tests/worker/ranks.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;

Ids count_to(std::size_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

TEST(Job, RepeatsAreSummedAcrossWorkers) {
  on_workers(2, {0, 1, 3}, [](Worker& worker) {
    EXPECT_EQ(worker.size(), 2);
    const Table table = worker.table(counter());
    const Ids ids = worker.rank() == 0 ? Ids{4, 4, 9} : Ids{4, 7};
    table.push(ids, Floats(ids.size(), 1));
    worker.step();
    EXPECT_THAT(rows(table, {4, 7, 9}), ElementsAre(-3, -1, -1));
  });
}

TEST(Job, SumAndMeanAreTheSameForSparseAndDense) {
  on_workers(2, {0, 2}, [](Worker& worker) {
    for (const Reduce reduce : {Reduce::sum, Reduce::mean}) {
      const std::string name = reduce == Reduce::sum ? "sum" : "mean";
      TableOptions options = counter(name.c_str(), reduce);
      const Table sparse = worker.table(options);
      options.name += " as an array";
      options.rows = 2;
      const Table dense = worker.table(options);
      const Parameter parameter = worker.parameter(
          {.name = name + "s", .shape = {2}, .optimizer = Sgd{1}, .reduce = reduce});
      const bool first = worker.rank() == 0;
      sparse.push(first ? Ids{0} : Ids{0, 1}, first ? Floats{2} : Floats{4, 6});
      const Floats gradient = first ? Floats{2, 0} : Floats{4, 6};
      dense.push(Tensor::from(gradient, Shape{2, 1}));
      parameter.push(gradient);
      worker.step();
      const Floats expected(2, reduce == Reduce::sum ? -6 : -3);
      EXPECT_EQ(rows(sparse, {0, 1}), expected);
      EXPECT_EQ(rows(dense, {0, 1}), expected);
      EXPECT_EQ(parameter.pull().to_vector<float>(), expected);
    }
  });
}

TEST(Job, APullThatComesInManyPiecesHasEachRowInItsPlace) {
  on_workers(1, {0, 1, 3}, [](Worker& worker) {
    const Table table = worker.table({.name = "t", .dim = 20});
    Floats weights(std::size_t{90'000} * 20);
    std::iota(weights.begin(), weights.end(), 0.0F);
    table.assign(count_to(90'000), weights);
    std::mt19937 random(1);
    Ids ids(150'000);
    Floats expected;
    for (std::int64_t& id : ids) {
      id = static_cast<std::int64_t>(random() % 90'000);
      expected.insert(expected.end(), weights.begin() + id * 20, weights.begin() + id * 20 + 20);
    }
    EXPECT_TRUE(rows(table, ids) == expected);
  });
}

TEST(Job, OnlyRowsThatExistAreListedAndReadAsStored) {
  on_workers(1, {0, 3}, [](Worker& worker) {
    const Table table = worker.table({.name = "t",
                                      .dim = 1,
                                      .optimizer = Sgd{1},
                                      .init = Constant{5},
                                      .min_count = 2,
                                      .evict_after_steps = 2});
    EXPECT_THAT(table.stored_ids(), testing::IsEmpty());
    table.assign(count_to(200'000), Floats(200'000, 1));
    EXPECT_EQ(table.stored_ids(), count_to(200'000));
    worker.step();
    table.push(Ids{-4, -4, -9, 7}, Floats{1, 1, 1, 3});
    worker.step();
    EXPECT_THAT(table.stored_ids(), ElementsAre(-4, 7));
    EXPECT_THAT(table.pull_stored(Ids{7, 8, -9, -4, 7}).to_vector<float>(),
                ElementsAre(-2, 0, 0, 3, -2));
    EXPECT_THAT(rows(table, {8, -9}), ElementsAre(5, 5));
  });
}

TEST(Job, APulledParameterIsTheCallersOwnAndKeepsTheValuesOfItsStep) {
  on_workers(1, {0, 1}, [](Worker& worker) {
    const Parameter parameter =
        worker.parameter({.name = "p", .shape = {5000}, .optimizer = Adagrad{.lr = 1, .eps = 0}});
    parameter.pull().data<float>()[0] = 7;
    std::vector<Future> pulls;
    for (const float gradient : {3.0F, 4.0F}) {
      pulls.push_back(parameter.pull_async());
      parameter.push(Floats(5000, gradient));
      worker.step();
    }
    EXPECT_THAT(pulls[0].get().to_vector<float>(), Each(0));
    EXPECT_THAT(pulls[1].get().to_vector<float>(), Each(-1));
    EXPECT_THAT(parameter.pull().to_vector<float>(), Each(FloatEq(-1.8F)));
  });
}

TEST(Job, StepsCompleteWithNoRows) {
  on_workers(2, {0, 2}, [](Worker& worker) {
    const Table table = worker.table(counter());
    table.push(Ids(worker.rank(), 3), Floats(worker.rank(), 1));
    worker.step();
    worker.step();
    EXPECT_THAT(rows(table, {3}), ElementsAre(-1));
  });
}

TEST(Job, AWorkerThatFinishesEarlyLeavesAndTheMeanCountsTheRest) {
  on_workers(2, {0, 1}, [](Worker& worker) {
    const Table sum = worker.table(counter("sum"));
    const Table mean = worker.table(counter("mean", Reduce::mean));
    for (int step = 0; step < (worker.rank() == 0 ? 3 : 5); ++step) {
      sum.push(count_to(20), Floats(20, 1));
      mean.push(count_to(20), Floats(20, 1));
      worker.step();
    }
    if (worker.rank() == 0) return;
    EXPECT_THAT(rows(sum, count_to(20)), Each(-8));
    EXPECT_THAT(rows(mean, count_to(20)), Each(-5));
    EXPECT_THAT(rows(worker.table(counter("late")), {1}), ElementsAre(0));
  });
}

TEST(Job, WhatAWorkerLeavesWithJoinsTheNextStepAndStallsNobody) {
  on_workers(3, {0, 1}, [](Worker& worker) {
    const Table table = worker.table(counter("t", Reduce::mean));
    if (worker.rank() == 0) return table.set_lr(0.5);
    table.push({1}, {static_cast<float>(4 * worker.rank())});
    if (worker.rank() == 1) return;
    EXPECT_EQ(*worker.allreduce(Tensor::full({}, 1)).data<float>(), 1);
    EXPECT_THAT(rows(worker.table(counter("t", Reduce::mean)), {1}), ElementsAre(0));
    worker.step();
    EXPECT_THAT(rows(table, {1}), ElementsAre(-3));
  });
}

TEST(Job, AMeanThatFitsDoesNotOverflow) {
  on_workers(4, {1}, [](Worker& worker) {
    const Table table = worker.table(counter("t", Reduce::mean));
    const Parameter parameter =
        worker.parameter({.name = "p", .optimizer = Sgd{1}, .reduce = Reduce::mean});
    table.push(Ids{0}, Tensor::full({1, 1}, 30000, DType::float16));
    table.push(Ids{1}, Floats{3e38F});
    parameter.push(Floats{3e38F});
    worker.step();
    EXPECT_THAT(rows(table, {0, 1}), ElementsAre(-30000, -3e38F));
    EXPECT_EQ(*parameter.pull().data<float>(), -3e38F);
  });
}

TEST(Job, ALearningRateHoldsOnEveryShardFromTheStepItWasSetIn) {
  on_workers(2, {0, 3}, [](Worker& worker) {
    const Table table = worker.table(counter("t", Reduce::mean));
    const auto step = [&] {
      table.push(count_to(50), Floats(50, 1));
      worker.step();
    };
    step();
    if (worker.rank() == 1) table.set_lr(0.1);
    step();
    EXPECT_THAT(rows(table, count_to(50)), Each(FloatEq(-1.1F)));
    table.set_lr(worker.rank() == 0 ? 2 : 7);
    worker.step();
    step();
    EXPECT_THAT(rows(table, count_to(50)), Each(FloatEq(-3.1F)));
  });
}

TEST(Job, WorkersThatDeclareDifferentlyAreAllShownBoth) {
  on_workers(3, {0, 2}, [](Worker& worker) {
    const std::int64_t size = worker.rank() == 2 ? 8 : 4;
    EXPECT_THAT(error_of([&] { worker.table({.name = "t", .dim = size}); }),
                AllOf(HasSubstr("dim=4"), HasSubstr("dim=8"), HasSubstr("worker 2")));
    EXPECT_THAT(error_of([&] { worker.parameter({.name = "t", .shape = {size - 5}}); }),
                AllOf(HasSubstr("(-1,)"), HasSubstr("(3,)")));
    EXPECT_THAT(error_of([&] { worker.table({.name = std::string(2 << 20, 'n'), .dim = 1}); }),
                HasSubstr("255 bytes"));
    const Table table = worker.table(counter());
    (worker.rank() == 0 ? worker.table(counter()) : table).push({1}, {1});
    worker.step();
    EXPECT_THAT(rows(table, {1}), ElementsAre(-3));
  });
}

TEST(Job, TransfersPastTheChunkLimitAreRightToTheLastElement) {
  const auto function = [](Worker& worker) {
    constexpr int count = 30'011;
    const Table table = worker.table(counter());
    const Parameter parameter =
        worker.parameter({.name = "p", .shape = {count}, .optimizer = Sgd{1}});
    Floats gradients(count);
    Floats expected(count);
    for (int i = 0; i < count; ++i) {
      gradients[i] = static_cast<float>(i + worker.rank());
      expected[i] = static_cast<float>(-2 * i - 1);
    }
    table.push(count_to(count), gradients);
    parameter.push(gradients);
    worker.step();
    EXPECT_EQ(rows(table, count_to(count)), expected);
    EXPECT_EQ(parameter.pull().to_vector<float>(), expected);
  };
  on_workers(2, {0, 2}, function, {.chunk_bytes_max = 1001});
}

TEST(Job, AShardAnswersWhileItsWorkerIsBusyElsewhere) {
  const auto function = [](Worker& worker) {
    const Table table = worker.table({.name = "t", .dim = 1, .init = Constant{2}});
    if (worker.rank() == 0) {
      EXPECT_THAT(rows(table, count_to(10'000)), Each(2));
    }
    MPI_Barrier(MPI_COMM_WORLD);
  };
  on_workers(2, {0}, function, {.timeout_ms = 10'000});
}

TEST(Job, TwoJobsShareAProgramThatInitialisedMpiWithoutThreads) {
  on_ranks(4, [] {
    const int half = start_mpi(false) % 2;
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, half, 0, &comm);
    const int status = run({.communicator = MPI_Comm_c2f(comm)}, [&](Worker& worker) {
      const Table table = worker.table(counter());
      table.push(count_to(9), Floats(9, static_cast<float>(half + 1)));
      worker.step();
      EXPECT_THAT(rows(table, count_to(9)), Each(-2 * (half + 1)));
    });
    MPI_Comm_free(&comm);
    return status;
  });
}

TEST(Job, TwoLaunchesOnOneHostKeepTheirOwnSums) {
  const auto job = [] {
    on_ranks(2, [] {
      return run({.servers = 1}, [](Worker& worker) {
        const Table table = worker.table(counter());
        for (int step = 0; step < 500; ++step) {
          table.push(Ids{1}, Floats{1});
          worker.step();
        }
        EXPECT_THAT(rows(table, {1}), ElementsAre(-500));
      });
    });
  };
  const bool is_rank = std::getenv("OMPI_COMM_WORLD_RANK") != nullptr;
  auto other = std::async(is_rank ? std::launch::deferred : std::launch::async, job);
  job();
  other.get();
}

}  // namespace
}  // namespace gradsum::test
