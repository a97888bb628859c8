#include <cmath>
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
    EXPECT_EQ(reduced(1e308, DType::float64, Reduce::mean), 1e308);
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
      const Tensor rank = Tensor::full({}, worker.rank());
      worker.broadcast(rank, round);
      EXPECT_EQ(*rank.data<float>(), round);
      if (round == 0) continue;
      EXPECT_THAT(error_of([&] { worker.broadcast(rank, 0); }), HasSubstr("worker 0, has left"));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Workers, Collectives, testing::Values(1, 2, 3, 5));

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
