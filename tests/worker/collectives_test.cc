#include <cmath>
#include <map>
#include <random>

#include "tests/worker/ranks.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

/// The parameter is the number of workers. Each test runs without a server and with one.
struct Collectives : testing::TestWithParam<int> {
  static void job(const std::function<void(Worker&)>& function) {
    on_workers(GetParam(), {0, 1}, function, {.chunk_bytes_max = 100'003});
  }
};

Floats noise(int seed, std::size_t count) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Floats values(count);
  for (float& value : values) value = normal(random);
  return values;
}

/// The real parts.
Floats floats(const Tensor& tensor) {
  Floats parts;
  for (const std::complex<float> value :
       tensor.astype(DType::complex64).to_vector<std::complex<float>>()) {
    parts.push_back(value.real());
  }
  return parts;
}

TEST_P(Collectives, AllreduceHasTheBitsOfALoopInRankOrder) {
  job([](Worker& worker) {
    for (const std::size_t count : {0, 1, 3, 1000, 20'001, 1'400'003}) {
      Floats sum = noise(0, count);
      for (int rank = 1; rank < worker.size(); ++rank) {
        const Floats term = noise(rank, count);
        for (std::size_t i = 0; i < count; ++i) sum[i] += term[i];
      }
      const Tensor own = Tensor::from(noise(worker.rank(), count));
      EXPECT_TRUE(worker.allreduce(own).to_vector<float>() == sum) << count;
      for (float& value : sum) value /= static_cast<float>(worker.size());
      EXPECT_TRUE(worker.allreduce(own, Reduce::mean).to_vector<float>() == sum) << count;
    }
  });
}

TEST_P(Collectives, AllreduceKeepsThePrecisionOfEachDtype) {
  job([](Worker& worker) {
    const int size = worker.size();
    const auto reduced = [&](double value, DType dtype, Reduce reduce) {
      const Tensor result = worker.allreduce(Tensor::full({}, value, dtype), reduce);
      EXPECT_EQ(result.dtype(), dtype);
      return result.astype(DType::complex128).data<std::complex<double>>()->real();
    };
    EXPECT_EQ(reduced(30000, DType::float16, Reduce::mean), 30000);
    EXPECT_EQ(reduced(0x1.8p127, DType::bfloat16, Reduce::mean), 0x1.8p127);
    EXPECT_EQ(reduced(3e38, DType::float32, Reduce::mean), 3e38F);
    EXPECT_EQ(reduced(3e38, DType::complex64, Reduce::mean), 3e38F);
    EXPECT_DOUBLE_EQ(reduced(1e308, DType::float64, Reduce::mean), 1e308);
    EXPECT_EQ(reduced(16777217, DType::int32, Reduce::sum), 16777217.0 * size);
    // In float16, 2048 + 1 is 2048.
    EXPECT_EQ(reduced(worker.rank() == 0 ? 2048 : 1, DType::float16, Reduce::sum),
              2048 + (size - 1) / 2 * 2);
    const Tensor big = Tensor::from(Ids{(1LL << 53) + 1});
    EXPECT_EQ(worker.allreduce(big).to_vector<std::int64_t>(), Ids{((1LL << 53) + 1) * size});
  });
}

TEST_P(Collectives, BroadcastFillsAViewFromEveryRoot) {
  job([](Worker& worker) {
    for (int root = 0; root < worker.size(); ++root) {
      const Tensor whole = Tensor::from(noise(worker.rank(), 60'000), Shape{30'000, 2});
      worker.broadcast(whole.slice(1, 1, 2), root);
      Floats expected = noise(worker.rank(), 60'000);
      const Floats source = noise(root, 60'000);
      for (std::size_t i = 1; i < expected.size(); i += 2) expected[i] = source[i];
      EXPECT_TRUE(whole.to_vector<float>() == expected);
    }
  });
}

TEST_P(Collectives, WorkersThatHaveLeftStallNobody) {
  job([](Worker& worker) {
    for (int round = 0; round <= worker.rank(); ++round) {
      const Tensor ones = Tensor::full({40'000}, 1);
      EXPECT_THAT(worker.allreduce(ones).to_vector<float>(), Each(worker.size() - round));
      EXPECT_THAT(worker.allreduce(ones, Reduce::mean).to_vector<float>(), Each(1));
      const IndexedSlices own(Tensor::from(Ids{7, 100 + worker.rank()}), Tensor::full({2}, 1));
      const Floats sums = floats(worker.allreduce(own).values());
      EXPECT_EQ(std::ssize(sums), 1 + worker.size() - round);
      EXPECT_EQ(sums.front(), worker.size() - round);
      const Tensor rank = Tensor::full({}, worker.rank());
      worker.broadcast(rank, round);
      EXPECT_EQ(*rank.data<float>(), round);
      if (round == 0) continue;
      EXPECT_THAT(error_of([&] { worker.broadcast(rank, 0); }), HasSubstr("worker 0, has left"));
    }
  });
}

TEST_P(Collectives, AListIsReducedAsItsTensorsWouldBeAlone) {
  job([](Worker& worker) {
    std::vector<Tensor> tensors;
    for (const std::int64_t count : {3, 0, 200'000, 7, 1, 5000}) {
      const Tensor values = Tensor::from(noise(worker.rank(), 2 * count), Shape{count, 2});
      tensors.push_back(
          values.astype(count % 7 == 0 ? DType::bfloat16 : DType::float32).transpose());
    }
    const std::vector<Tensor> results = worker.allreduce(tensors, Reduce::mean);
    EXPECT_EQ(worker.allreduce({tensors[0], tensors[1]}).size(), 2U);
    ASSERT_EQ(results.size(), tensors.size());
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const Tensor alone = worker.allreduce(tensors[i], Reduce::mean);
      EXPECT_EQ(results[i].shape(), tensors[i].shape());
      EXPECT_EQ(results[i].dtype(), tensors[i].dtype());
      EXPECT_TRUE(floats(results[i]) == floats(alone));
    }
  });
}

struct SparseCase {
  std::size_t count;
  std::int64_t range;
  std::int64_t stride;
  bool has_rows;

  /// Worker 1 has no rows. Values are small integers, so that any order of sums is exact.
  IndexedSlices slices(int rank) const {
    std::mt19937_64 random(rank + count);
    Ids ids(rank == 1 && count % 2 == 0 ? 0 : count);
    for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random() % range) * stride;
    Floats values(ids.size() * 3);
    for (float& value : values) value = static_cast<float>(random() % 5) - 2;
    return {Tensor::from(ids), Tensor::from(values, Shape{std::ssize(ids), 3}),
            has_rows ? std::optional(range) : std::nullopt};
  }
};

TEST_P(Collectives, SparseAllreduceAgreesWithAMapForEveryDtypeAndDensity) {
  job([](Worker& worker) {
    for (const SparseCase& test : std::vector<SparseCase>{{0, 1, 1, true},
                                                          {1, 5, 1, false},
                                                          {300, 1, 1, false},
                                                          {2000, 1'000'000, 1, true},
                                                          {2001, 3000, -(1LL << 32), false},
                                                          {5001, 3000, 1, true}}) {
      std::map<std::int64_t, std::array<float, 3>> sums;
      for (int rank = 0; rank < worker.size(); ++rank) {
        const IndexedSlices slices = test.slices(rank);
        for (std::int64_t i = 0; i < slices.values().size(); ++i) {
          sums[slices.ids().data<std::int64_t>()[i / 3]][i % 3] += slices.values().data<float>()[i];
        }
      }
      Ids ids;
      Floats values;
      for (const auto& [id, row] : sums) {
        ids.push_back(id);
        values.insert(values.end(), row.begin(), row.end());
      }
      const IndexedSlices own = test.slices(worker.rank());
      for (int code = 0; code < 8; ++code) {
        const auto dtype = static_cast<DType>(code);
        const IndexedSlices sum =
            worker.allreduce({own.ids(), own.values().astype(dtype), own.rows()});
        EXPECT_TRUE(sum.ids().to_vector<std::int64_t>() == ids);
        EXPECT_EQ(sum.rows(), own.rows());
        EXPECT_EQ(sum.values().dtype(), dtype);
        EXPECT_TRUE(floats(sum.values()) == values) << to_string(dtype) << test.count;
      }
      for (float& value : values) value /= static_cast<float>(worker.size());
      EXPECT_TRUE(floats(worker.allreduce(own, Reduce::mean).values()) == values);
    }
  });
}

TEST_P(Collectives, SparseAllreduceRoundsOnceAndItsMeanDoesNotOverflow) {
  job([](Worker& worker) {
    for (const std::optional<std::int64_t> rows : {std::optional<std::int64_t>(), {1}}) {
      const auto reduced = [&](const Floats& values, DType dtype, Reduce reduce) {
        const IndexedSlices slices(Tensor::from(Ids(values.size())),
                                   Tensor::from(values).astype(dtype), rows);
        return floats(worker.allreduce(slices, reduce).values());
      };
      EXPECT_EQ(reduced({30000, 30000}, DType::float16, Reduce::mean), Floats{60000});
      EXPECT_EQ(reduced({3e38F}, DType::float32, Reduce::mean), Floats{3e38F});
      // Worker 0's own sum, 2049, is not a float16.
      const Floats own =
          worker.rank() == 0 ? Floats{2048, 1} : Floats{worker.rank() == 1 ? 1.0F : 0};
      EXPECT_EQ(reduced(own, DType::float16, Reduce::sum),
                Floats{worker.size() > 1 ? 2050.0F : 2048});
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Workers, Collectives, testing::Values(1, 2, 3, 5));

TEST(CollectiveTraffic, FollowsTheDistinctRowsUntilDenseIsCheaper) {
  on_workers(3, {0}, [](Worker& worker) {
    const auto bytes = [&](std::int64_t rows) {
      Ids ids(30'000);
      for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<std::int64_t>(i % 3000);
      const std::int64_t before = mpi_bytes_sent();
      (void)worker.allreduce({Tensor::from(ids), Tensor::full({30'000, 1}, 1), rows});
      return static_cast<double>(mpi_bytes_sent() - before);
    };
    // Two thirds of the rows go to their owners, and a third goes back to each of two workers.
    EXPECT_NEAR(bytes(1'000'000'000), 4000 * 12, 3000);
    EXPECT_NEAR(bytes(3000), 4000 * 8, 1000);
  });
}

TEST(CollectiveErrors, WorkersThatDisagreeAreAllShownBothAndCanGoOn) {
  on_workers(3, {0}, [](Worker& worker) {
    const bool odd = worker.rank() == 1;
    const auto error = [&](const Tensor& tensor, Reduce reduce = Reduce::sum) {
      return error_of([&] { (void)worker.allreduce(tensor, reduce); });
    };
    EXPECT_THAT(error(Tensor::zeros({odd ? 4 : 3})), AllOf(HasSubstr("(3,)"), HasSubstr("(4,)")));
    EXPECT_THAT(error(Tensor::zeros({3}, odd ? DType::int32 : DType::float32)),
                AllOf(HasSubstr("int32"), HasSubstr("float32")));
    EXPECT_THAT(error(Tensor::zeros({3}), odd ? Reduce::mean : Reduce::sum),
                AllOf(HasSubstr("mean"), HasSubstr("sum")));
    EXPECT_THAT(error(odd ? Tensor() : Tensor::zeros({3})), HasSubstr("absent"));
    EXPECT_THAT(error(Tensor::zeros({3}, DType::int64), Reduce::mean), HasSubstr("needs floats"));
    const auto sparse_error = [&](std::int64_t id, std::int64_t width, std::int64_t rows) {
      return error_of([&] {
        (void)worker.allreduce({Tensor::from(Ids{id}), Tensor::zeros({1, width}), rows});
      });
    };
    EXPECT_THAT(sparse_error(0, odd ? 4 : 3, 9), AllOf(HasSubstr("(3,)"), HasSubstr("(4,)")));
    EXPECT_THAT(sparse_error(0, 3, odd ? 8 : 9), AllOf(HasSubstr("8 rows"), HasSubstr("9 rows")));
    EXPECT_THAT(sparse_error(odd ? 9 : 0, 3, 9), HasSubstr("id 9"));
    const Tensor own = Tensor::full({2}, worker.rank());
    EXPECT_THAT(error_of([&] { worker.broadcast(own, odd ? 1 : 0); }),
                AllOf(HasSubstr("root=0"), HasSubstr("root=1")));
    EXPECT_THAT(error_of([&] { worker.broadcast(odd ? own.broadcast_to({2}) : own); }),
                HasSubstr("read-only"));
    EXPECT_THAT(worker.allreduce(own).to_vector<float>(), Each(3));
  });
}

}  // namespace
}  // namespace gradsum::test
