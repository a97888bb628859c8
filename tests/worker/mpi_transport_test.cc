#include "ps/src/mpi/mpi_transport.h"

#include <array>

#include "tests/worker/ranks.h"

namespace gradsum::test {
namespace {

TEST(MpiTransport, EveryRankIsServedInTurnTheServersOwnAmongThem) {
  on_ranks(3, [] {
    constexpr int ranks = 3;
    constexpr int server = 1;
    constexpr int each = 20;
    const int rank = start_mpi();
    ps::MpiTransport transport({MPI_COMM_WORLD, 1 << 20}, {.rank = rank, .ranks = ranks},
                               BufferPool(), std::make_shared<ps::SharedMemory>(false, nullptr),
                               std::array<std::size_t, ranks>{});
    // The call's number says who sent it, and which of theirs it is.
    for (int i = 0; i < each; ++i) {
      const auto call = static_cast<std::uint64_t>(i) * ranks + rank;
      transport.send(ps::Envelope<ps::Request>{server, call, ps::Abort{}});
    }
    while (rank != server && transport.busy()) transport.receive();
    // Messages do not overtake, so when a rank's last word has come, all its requests are waiting.
    const int tag = static_cast<int>(ps::Tag::collective);
    if (rank != server) MPI_Send(nullptr, 0, MPI_BYTE, server, tag, MPI_COMM_WORLD);
    for (int i = 1; rank == server && i < ranks; ++i) {
      MPI_Recv(nullptr, 0, MPI_BYTE, MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    std::array<std::uint64_t, ranks> served{};
    for (int count = 0; rank == server && count < ranks * each;) {
      const std::optional<ps::Message> message = transport.receive();
      if (!message) continue;
      const std::uint64_t call = std::get<ps::Envelope<ps::Request>>(*message).call;
      EXPECT_EQ(call / ranks, served.at(call % ranks)++);
      if (++count == each) {
        EXPECT_THAT(served, testing::Each(testing::Ge(each / ranks - 1)));
      }
    }
    return 0;
  });
}

}  // namespace
}  // namespace gradsum::test
