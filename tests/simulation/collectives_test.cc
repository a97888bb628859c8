#include <gmock/gmock.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "tests/simulation/cluster.h"

namespace gradsum::simulation {
namespace {

/// Runs the program on so many workers, with no faults.
Cluster::Traffic traffic_of(int workers, int workers_on_host,
                            const std::function<void(Worker&)>& program) {
  Random random(1);
  const ClusterOptions options = {
      .servers = 1, .workers = workers, .replicas = 1, .workers_on_host = workers_on_host};
  Network network(random, 1 + workers, false);
  Cluster cluster(network, random, options, [&](Worker& worker, const auto& /*compute*/) {
    program(worker);
    worker.close();
  });
  for (int worker = 0; worker < workers; ++worker) {
    while (cluster.running(worker)) cluster.step();
    EXPECT_EQ(cluster.error(worker), "");
  }
  return cluster.traffic();
}

/// Of very different sizes, so that another order of summation gives other bits.
std::vector<float> terms_of(int rank, std::size_t count) {
  Random random(rank);
  std::vector<float> terms(count);
  for (float& term : terms)
    term = static_cast<float>(random.between(-999, 999) << random.between(0, 20)) / 7;
  return terms;
}

Cluster::Traffic check_allreduce(int workers, int workers_on_host, std::size_t count) {
  std::vector<float> expected = terms_of(0, count);
  for (int rank = 1; rank < workers; ++rank)
    std::ranges::transform(expected, terms_of(rank, count), expected.begin(), std::plus());
  return traffic_of(workers, workers_on_host, [&](Worker& worker) {
    EXPECT_EQ(worker.allreduce(Tensor::from(terms_of(worker.rank(), count))).to_vector<float>(),
              expected);
  });
}

TEST(Collectives, ASmallTensorTakesTwoMessagesAWorkerAndIsAddedInRankOrder) {
  for (const int workers : {5, 16, 17, 33, 260})
    EXPECT_EQ(check_allreduce(workers, 1, 3).messages, 2 * (workers - 1));
}

TEST(Collectives, ALargeSumReachesEachOtherHostOnce) {
  constexpr std::int64_t bytes = 4 * 6400;
  // Each owner gets half of its terms from the other host, and sends its sum there once.
  const Cluster::Traffic traffic = check_allreduce(8, 4, bytes / 4);
  EXPECT_EQ(traffic.bytes_between_hosts, 4 * bytes + bytes);
  EXPECT_EQ(traffic.bytes_within_hosts, 3 * bytes + 6 * bytes);
  for (const int workers_on_host : {2, 3, 5}) check_allreduce(7, workers_on_host, 5001);
}

TEST(Collectives, ABroadcastReachesAllFromAnyRootAndCrossesBetweenTwoHostsOnce) {
  const auto from = [](int root) {
    return [root](Worker& worker) {
      const Tensor tensor = Tensor::from(terms_of(worker.rank(), 10));
      worker.broadcast(tensor, root);
      EXPECT_EQ(tensor.to_vector<float>(), terms_of(root, 10));
    };
  };
  for (int root = 0; root < 7; ++root) EXPECT_EQ(traffic_of(7, 1, from(root)).messages, 6);
  EXPECT_EQ(traffic_of(8, 4, from(0)).bytes_between_hosts, 40);
}

}  // namespace

}  // namespace gradsum::simulation
