// Without a token, workers and servers accept only their own user.

#include <arpa/inet.h>
#include <netdb.h>
#include <unistd.h>

#include <array>

#include "ps/src/protocol/frame.h"
#include "ps/src/tcp/handshake.h"
#include "ps/src/tcp/peer_user.h"
#include "tests/support/child.h"
#include "tests/tcp/support.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr uid_t nobody = 65534;

/// A blocking socket that is bound to the address, or connected to it. -1 if that fails.
int plain_socket(const std::string& host, const std::string& port,
                 int (*attach)(int, const sockaddr*, socklen_t)) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST;
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0) return -1;
  const int made = socket(found->ai_family, SOCK_STREAM, 0);
  const bool attached = attach(made, found->ai_addr, found->ai_addrlen) == 0;
  freeaddrinfo(found);
  if (!attached) close(made);
  return attached ? made : -1;
}

bool has_ipv6() { return close(plain_socket("::1", "0", bind)) == 0; }

/// Hosts to listen on, and to call.
std::vector<std::pair<std::string, std::string>> loopback_routes() {
  if (!has_ipv6()) return {{"127.0.0.1", "127.0.0.1"}};
  return {{"127.0.0.1", "127.0.0.1"}, {"::1", "::1"}, {"127.0.0.1", "::ffff:127.0.0.1"}};
}

Outcome as_nobody(const std::function<int()>& main) {
  return Child({}, [&] { return setuid(nobody) == 0 ? main() : 2; }).wait();
}

class OtherUser : public testing::Test {
  void SetUp() override {
    if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  }
};

TEST_F(OtherUser, AWorkerRefusesTheirServerAndTheOwnersJobRuns) {
  for (const auto& [listened, called] : loopback_routes()) {
    const ServerProcess server({"--listen", to_string(ps::Address{listened, 0})});
    const ps::Address address = {called, static_cast<std::uint16_t>(std::stoi(server.port()))};
    const ConnectOptions options = {.servers = {to_string(address)}};
    const Outcome outcome = as_nobody([&] { return connect(options).rank(); });
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err,
                AllOf(HasSubstr("another user (uid 0, not 65534)"), HasSubstr("GRADSUM_TOKEN")));
    EXPECT_TRUE(server.logs("refused a caller that belongs to another user (uid 65534, not 0)"));
    expect_service(options);
  }
}

TEST_F(OtherUser, AServerRefusesAWorkerThatDoesNotCheckForItself) {
  const ServerProcess server;
  // The handshake of docs/wire.md. Returns 0 if the server's answer lets the caller in.
  const auto shake = [&] {
    struct {
      std::uint64_t side = 0;
      ps::Knock knock = {.magic = 0x43545347, .version = ps::wire_version};
      std::array<std::byte, 56> challenge{};
    } transcript;
    const int line = plain_socket("127.0.0.1", server.port(), ::connect);
    send(line, &transcript.knock, sizeof transcript.knock, 0);
    recv(line, transcript.challenge.data(), transcript.challenge.size(), MSG_WAITALL);
    ps::Digest digest = ps::sign("", std::as_bytes(std::span(&transcript, 1)));
    send(line, digest.data(), digest.size(), 0);
    if (recv(line, digest.data(), digest.size(), MSG_WAITALL) != std::ssize(digest)) return 3;
    return digest == ps::Digest{} ? 4 : 0;
  };
  EXPECT_EQ(Child({}, shake).wait().status, 0);
  EXPECT_EQ(as_nobody(shake).status, 4);
}

TEST_F(OtherUser, ATokenLetsThemIn) {
  const Scratch scratch;
  const ServerProcess server({"--token-file", scratch.write("token", "shared")});
  const Outcome outcome =
      as_nobody([&] { return connect({.servers = {server.address()}, .token = "shared"}).rank(); });
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST(PeerUser, BothWaysKnowAnOpenSocketAndTakeNoOtherForRoots) {
  for (const auto& route : loopback_routes()) {
    const int listener = plain_socket(route.first, "0", bind);
    sockaddr_in6 bound{};
    socklen_t size = sizeof bound;
    ASSERT_EQ(listen(listener, 1), 0);
    ASSERT_EQ(getsockname(listener, reinterpret_cast<sockaddr*>(&bound), &size), 0);
    const int caller =
        plain_socket(route.second, std::to_string(ntohs(bound.sin6_port)), ::connect);
    const auto expect_user = [&](int socket, std::optional<uid_t> user) {
      EXPECT_EQ(ps::peer_user(socket), user) << route.second;
      EXPECT_EQ(ps::peer_user_from_proc(socket), user) << route.second;
      // Not every system has it.
      EXPECT_THAT(ps::peer_user_from_netlink(socket), testing::AnyOf(user, std::nullopt));
    };
    expect_user(caller, std::nullopt);
    const int called = accept(listener, nullptr, nullptr);
    expect_user(caller, geteuid());
    expect_user(called, geteuid());
    close(caller);
    expect_user(called, std::nullopt);
    close(called);
    close(listener);
  }
}

}  // namespace
}  // namespace gradsum::test
