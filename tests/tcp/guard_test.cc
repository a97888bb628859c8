// Tokens, TLS, limits and clients that misbehave.

#include <sched.h>
#include <unistd.h>
#include <csignal>

#include <array>
#include <cstring>
#include <filesystem>
#include <numeric>
#include <thread>

#include "ps/src/protocol/codec.h"
#include "ps/src/protocol/control.h"
#include "ps/src/tcp/handshake.h"
#include "tests/tcp/support.h"

namespace gradsum::test {
namespace {

using testing::HasSubstr;

std::string refusal_of(const ConnectOptions& options) {
  return error_of([&] { connect(options); });
}

/// A client that writes what the test tells it to, and reads only when told.
class RawClient {
 public:
  enum class Start { connected, proved };

  RawClient(const ServerProcess& server, Start start) {
    const ps::Address address = ps::parse_address(server.address(), "test");
    if (start == Start::proved) {
      stream_ = dial(reactor_, address, {}, 0, 0, deadline_).stream;
      return;
    }
    const ps::Subscription call = reactor_.connect(
        address, [&](auto stream, auto& /*trouble*/) { stream_ = std::move(stream); });
    deadline_.wait(reactor_, "the server", [&] { return stream_ != nullptr; });
  }

  void write(std::span<const std::byte> bytes) {
    EXPECT_EQ(stream_->try_write({&bytes, 1}), bytes.size());
  }
  void write(const std::string& text) { write(std::as_bytes(std::span(text))); }
  /// Sizes of arrays are multiples of 8.
  void write(const ps::Frame& frame) {
    write(encode_head(frame));
    for (const ps::Bytes& array : frame.arrays) write(array.span());
  }
  void join() {
    write(ps::control::encode_join({.workers = 1, .shards = 1, .timeout_ms = 60'000}));
  }

  /// All that the server sends until it hangs up, which it must.
  std::string read_to_end() {
    std::string text;
    for (bool open = true; open;) {
      bool done = false;
      stream_->read_some(std::as_writable_bytes(std::span(buffer_)),
                         [&](const std::string& trouble, std::size_t bytes) {
                           text.append(buffer_.data(), bytes);
                           open = trouble.empty();
                           done = true;
                         });
      deadline_.wait(reactor_, "the server to hang up", [&] { return done; });
    }
    return text;
  }

 private:
  ps::Reactor reactor_;
  ps::Deadline deadline_{20s, {}};
  std::shared_ptr<ps::Stream> stream_;
  std::array<char, 4096> buffer_{};
};

TEST(Guard, OnlyTheRightTokenIsLetInHoweverItsFileWasSaved) {
  const Scratch scratch;
  for (const char* text : {"s3cret", "s3cret\n", "\xef\xbb\xbfs3cret\r\n\r\n"}) {
    const ServerProcess server({"--token-file", scratch.write("token", text)});
    const Words servers = {server.address()};
    EXPECT_THAT(refusal_of({.servers = servers, .token = "s3creT"}),
                HasSubstr("refused the token"));
    EXPECT_THAT(refusal_of({.servers = servers}), HasSubstr("requires a token"));
    expect_service({.servers = servers, .token = "s3cret"});
  }
  const ServerProcess open;
  setenv("GRADSUM_TOKEN", "inherited", 1);
  const ServerProcess guarded;
  expect_service({.servers = {guarded.address()}});
  EXPECT_THAT(refusal_of({.servers = {open.address()}}), HasSubstr("started without one"));
  unsetenv("GRADSUM_TOKEN");
  expect_service({.servers = {guarded.address()}, .token = "inherited"});
}

TEST(Guard, AWorkerNeitherRevealsTheTokenToAFalseServerNorTrustsIt) {
  const std::string token = "never-on-the-wire";
  ps::Reactor reactor;
  std::shared_ptr<ps::Stream> caller;
  const ps::Reactor::Listener listener =
      reactor.listen({"127.0.0.1", 0}, false,
                     [&](std::shared_ptr<ps::Stream> stream) { caller = std::move(stream); });
  std::string error;
  std::jthread worker(
      [&] { error = refusal_of({.servers = {to_string(listener.address)}, .token = token}); });
  ps::Deadline deadline(20s, {});
  deadline.wait(reactor, "the worker", [&] { return caller != nullptr; });
  // A challenge as docs/wire.md has it, and then a made-up proof.
  const std::string lie =
      std::string("GSTS\4\0\0\0someone!\1\0\0\0\1\0\0\0", 24) + std::string(64, 'x');
  const std::span<const std::byte> bytes = std::as_bytes(std::span(lie));
  EXPECT_EQ(caller->try_write({&bytes, 1}), lie.size());
  worker.join();
  EXPECT_THAT(error, HasSubstr("could not prove"));

  std::string heard(1000, '\0');
  caller->read_some(
      std::as_writable_bytes(std::span(heard)),
      [&](const std::string& /*trouble*/, std::size_t count) { heard.resize(count); });
  deadline.wait(reactor, "its bytes", [&] { return heard.size() < 1000; });
  EXPECT_EQ(heard.size(), 48 + 32);
  EXPECT_THAT(heard, testing::Not(HasSubstr(token)));
}

TEST(Guard, BadArgumentsAreNamed) {
  const Scratch scratch;
  const std::vector<std::pair<Words, std::string>> cases = {
      {{"--listen", "127.0.0.1"}, "HOST:PORT"},
      {{"--listen", "127.0.0.1:65536"}, "65535"},
      {{"--shards", "0"}, "--shards"},
      {{"--token-file", scratch.path("absent")}, "No such file"},
      {{"--token-file", scratch.write("empty", "\r\n")}, "is empty"},
      {{"--token-file", scratch.write("wide", std::string("\xff\xfes\0", 4))}, "UTF-16"},
      {{"--tls-key", "key"}, "--tls-certificate"},
      {{"--tls-certificate", scratch.path("empty"), "--tls-key", "key"}, "TLS certificate"},
      {{"--checkpoint", scratch.path("empty")}, scratch.path("empty")}};
  for (auto [words, expected] : cases) {
    words.insert(words.begin(), GRADSUM_SERVER);
    const Outcome outcome = run_process(words, 10);
    EXPECT_THAT(outcome.status, testing::AnyOf(1, 2));
    EXPECT_THAT(outcome.err, HasSubstr(expected));
  }
  EXPECT_THAT(refusal_of({}), HasSubstr("at least one server"));
  EXPECT_THAT(refusal_of({.servers = {"localhost"}}), HasSubstr("HOST:PORT"));
  EXPECT_THAT(refusal_of({.servers = {"localhost:0"}}), HasSubstr("a port from 1"));
  EXPECT_THAT(refusal_of({.servers = {"localhost:0"}, .rank = 1}), HasSubstr("rank 1 and size 1"));
}

TEST(Guard, ATlsJobTrainsAndOnlyWithACertificateForThatHost) {
  const Scratch scratch;
  for (const std::string name : {"own", "other"}) {
    const Outcome made =
        run_process({"openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj",
                     "/CN=" + name, "-addext", "subjectAltName=IP:127.0.0.1", "-keyout",
                     scratch.path(name + ".key"), "-out", scratch.path(name)});
    ASSERT_EQ(made.status, 0) << made.err;
  }
  const std::string own = scratch.path("own");
  const ServerProcess server(
      {"--tls-certificate", own, "--tls-key", own + ".key", "--shards", "2"});
  const Words servers = {server.address()};
  EXPECT_THAT(refusal_of({.servers = servers}), HasSubstr("requires TLS"));
  EXPECT_THAT(refusal_of({.servers = servers, .tls_ca_file = scratch.path("other")}),
              HasSubstr("self-signed certificate"));
  EXPECT_THAT(refusal_of({.servers = {"localhost:" + server.port()}, .tls_ca_file = own}),
              HasSubstr("mismatch"));
  EXPECT_THAT(refusal_of({.servers = servers, .tls_ca_file = scratch.path("absent")}),
              HasSubstr("No such file"));
  EXPECT_THAT(refusal_of({.servers = {ServerProcess().address()}, .tls_ca_file = own}),
              HasSubstr("does not offer TLS"));
  run_job({.servers = servers, .size = 2, .tls_ca_file = own}, [](Worker& each) {
    train(each);
    EXPECT_EQ(each.allreduce(Tensor::from(Floats(300'000, 2))).to_vector<float>(),
              Floats(300'000, 4));
  });

  Fleet trusting(2, {"--tls-certificate", own, "--tls-key", own + ".key", "--tls-ca-file", own});
  EXPECT_THAT(
      refusal_of(
          {.servers = {servers[0], trusting.addresses()[0]}, .tls_ca_file = own, .replicas = 2}),
      HasSubstr("--tls-ca-file"));
  Worker worker = connect({.servers = trusting.addresses(), .tls_ca_file = own, .replicas = 2});
  worker.step();
  trusting.replace(0);
  trusting[1].signal(SIGKILL);
  train(worker);
}

TEST(Guard, GarbageAndStalledClientsAreDroppedWhileAJobGoesOn) {
  const ServerProcess server({"--handshake-timeout-ms", "1000", "--frame-bytes-max", "8MiB"});
  Worker worker = connect({.servers = {server.address()}});
  using enum RawClient::Start;
  RawClient silent(server, connected);
  RawClient halting(server, connected);
  halting.write("GSTC");
  RawClient halfway(server, proved);
  halfway.write("GSUM");

  RawClient foreign(server, connected);
  foreign.write("GET / HTTP/1.1\r\n" + std::string(100, 'x'));
  EXPECT_EQ(foreign.read_to_end(), "");
  RawClient newer(server, connected);
  newer.write("GSTC\x09" + std::string(43, '\0'));
  EXPECT_THAT(newer.read_to_end(), testing::StartsWith("GSTS\4"));
  RawClient garbage(server, proved);
  garbage.write(std::string(100, 'x'));
  EXPECT_THAT(garbage.read_to_end(), HasSubstr("not from gradsum"));
  RawClient rude(server, proved);
  rude.write(ps::encode(ps::Envelope<ps::Request>{.body = ps::Probe{}}));
  EXPECT_THAT(rude.read_to_end(), HasSubstr("expected a request to join"));
  RawClient outsider(server, proved);
  outsider.write(ps::control::encode_join({.workers = 1, .shard = 1, .shards = 1}));
  EXPECT_THAT(outsider.read_to_end(), HasSubstr("malformed"));
  RawClient greedy(server, proved);
  const std::vector<std::byte> mebibyte(1 << 20);
  greedy.write(
      ps::encode_head({.arrays = RecycledVector<ps::Bytes>(100, ps::Bytes(nullptr, mebibyte))}));
  EXPECT_THAT(greedy.read_to_end(), HasSubstr("at most 8388608 bytes"));

  train(worker);
  EXPECT_EQ(silent.read_to_end(), "");
  EXPECT_EQ(halting.read_to_end(), "");
  EXPECT_THAT(halfway.read_to_end(), HasSubstr("has not asked to join"));
}

TEST(Guard, ClientsThatShakeHandsAndNeverJoinGiveUpTheirPlaces) {
  const ServerProcess server({"--handshake-timeout-ms", "500", "--connections-max", "2"});
  RawClient first(server, RawClient::Start::proved);
  RawClient second(server, RawClient::Start::proved);
  EXPECT_THAT(refusal_of({.servers = {server.address()}}), HasSubstr("it has 2 connections"));
  // They never close their side, so the server gives them closing_time as well.
  for (int tries = 0; tries < 100; ++tries, std::this_thread::sleep_for(100ms)) {
    if (refusal_of({.servers = {server.address()}}).find("connections") == std::string::npos) break;
  }
  expect_service({.servers = {server.address()}});
}

TEST(Guard, AClientThatTakesNoRepliesCostsLittleMemory) {
  const ServerProcess server;
  const std::int64_t before = server.peak_mib();
  {
    RawClient deaf(server, RawClient::Start::proved);
    deaf.join();
    const ParameterOptions mebibyte = {.name = "p", .shape = {1 << 18}};
    deaf.write(ps::encode_signal(ps::Ask{.request = ps::Declare{0, mebibyte}}));
    for (int i = 0; i < 300; ++i) {
      deaf.write(ps::encode_signal(ps::Ask{.request = ps::Pull{}}));
    }
    std::this_thread::sleep_for(300ms);
  }
  EXPECT_TRUE(server.logs("lost worker 0"));
  EXPECT_LT(server.peak_mib() - before, 32);
  expect_service({.servers = {server.address()}});
}

TEST(Guard, WhatIsPastALimitIsRefusedByName) {
  const ServerProcess server(
      {"--connections-max", "2", "--frame-bytes-max", "1MiB", "--memory-bytes-max", "64MiB"});
  const Words servers = {server.address()};
  EXPECT_THAT(refusal_of({.servers = servers, .size = 3}), HasSubstr("at most 2 workers"));
  Ids ids(2000);
  std::iota(ids.begin(), ids.end(), 0);
  Worker worker = connect({.servers = servers});
  EXPECT_THAT(error_of([&] { worker.parameter({.name = "p", .shape = {1 << 26}}); }),
              HasSubstr("67108864"));
  const Table table = worker.table({.name = "t", .dim = 256});
  // A table's rows come in pieces, and a parameter's values do not.
  EXPECT_EQ(table.pull(ids).size(), 2000 * 256);
  const Parameter wide = worker.parameter({.name = "wide", .shape = {2000, 256}});
  EXPECT_THAT(error_of([&] { wide.pull(); }), HasSubstr("1048576"));
  {
    const RawClient second(server, RawClient::Start::proved);
    EXPECT_THAT(refusal_of({.servers = servers}), HasSubstr("it has 2 connections"));
  }
  table.push(ids, Floats(ids.size() * 256, 1));
  EXPECT_THAT(error_of([&] { worker.step(); }), HasSubstr("--frame-bytes-max"));
}

TEST(Guard, RoomThatWasReservedBeforeALoadIsFreedAfterIt) {
  const Scratch scratch;
  const ServerProcess server({"--memory-bytes-max", "1MiB", "--checkpoint", scratch.path("store")});
  Worker worker = connect({.servers = {server.address()}, .consistency = "stale:4"});
  const Table table = worker.table({.name = "t", .dim = 16, .cache_rows = 100});
  worker.save("empty");
  Ids ids(8000);
  for (const int steps : {51, 5}) {
    for (int step = 0; step < steps; ++step) worker.step();
    std::iota(ids.begin(), ids.end(), steps * 10'000);
    table.push(ids, Floats(ids.size() * 16, 1));
    worker.step();
    barrier(worker);
    EXPECT_EQ(worker.counters().shards[0].tables[0].rows, 8000);
    worker.load("empty");
  }
}

TEST(Guard, AWorkerCannotSaveOrLoadOutsideTheServersFolder) {
  const Scratch scratch;
  const std::string outside = scratch.path("outside");
  Worker owner = local();
  owner.table(counter());
  owner.save(outside);
  const auto count_files = [&] {
    return std::distance(std::filesystem::recursive_directory_iterator(scratch.path("")), {});
  };
  const ServerProcess server({"--checkpoint", scratch.path("inside")});
  std::filesystem::create_directory_symlink(outside, scratch.path("inside/link"));
  const auto before = count_files();
  Worker worker = connect({.servers = {server.address()}});
  worker.table(counter());
  for (const std::string& path : Words{"../outside", outside, "link", "a/../../new", "a/../link"}) {
    EXPECT_THAT(error_of([&] { worker.save(path); }), HasSubstr("outside the server's")) << path;
    EXPECT_THAT(error_of([&] { worker.load(path); }), HasSubstr("outside the server's")) << path;
  }
  const ServerProcess without_folder;
  EXPECT_THAT(error_of([&] { connect({.servers = {without_folder.address()}}).save(outside); }),
              HasSubstr("--checkpoint"));
  EXPECT_EQ(count_files(), before);
}

/// Runs `work` on a thread in a new network namespace, which what it starts inherits.
std::jthread in_namespace(const std::function<void()>& work) {
  return std::jthread([work] {
    ASSERT_EQ(unshare(CLONE_NEWNET), 0);
    work();
  });
}

bool shell(const std::string& script) {
  return run_process({"sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; " + script}).status == 0;
}

bool may_make_networks() {
  bool may = false;
  std::jthread([&] { may = unshare(CLONE_NEWNET) == 0 && shell("ip link add type veth"); }).join();
  return may;
}

TEST(Guard, AnAddressThatIsNotLoopbackNeedsAToken) {
  if (!may_make_networks()) GTEST_SKIP() << "this user may not make network namespaces";
  in_namespace([] {
    for (const char* address : {"0.0.0.0:0", "[::]:0"}) {
      const Outcome outcome = run_process({GRADSUM_SERVER, "--listen", address}, 10);
      EXPECT_EQ(outcome.status, 1);
      EXPECT_THAT(outcome.err, HasSubstr("needs a token"));
    }
  });
}

TEST(Guard, AJobRunsAcrossThreeNetworkNamespaces) {
  if (!may_make_networks()) GTEST_SKIP() << "this user may not make network namespaces";
  const Scratch scratch;
  in_namespace([&] {
    const ServerProcess server(
        {"--listen", "0.0.0.0:0", "--shards", "2", "--token-file", scratch.write("token", "t")});
    // It routes between the workers, whose collectives go straight to each other.
    ASSERT_TRUE(shell("echo 1 > /proc/sys/net/ipv4/ip_forward"));
    const std::string hub = std::to_string(gettid());
    std::vector<std::jthread> workers;
    for (int rank = 0; rank < 2; ++rank) {
      workers.push_back(in_namespace([&, rank] {
        ASSERT_TRUE(
            shell(fmt::format("ip link add own type veth peer name to{0} netns {1}; ip address add "
                              "10.9.{0}.2/24 dev own;"
                              "ip link set own up; ip route add default via 10.9.{0}.1;"
                              "hub='nsenter --net=/proc/{1}/ns/net ip';"
                              "$hub address add 10.9.{0}.1/24 dev to{0}; $hub link set to{0} up",
                              rank, hub)));
        ConnectOptions options = {.servers = {fmt::format("10.9.{}.1:{}", rank, server.port())},
                                  .rank = rank,
                                  .size = 2,
                                  .token = "wrong"};
        EXPECT_THAT(refusal_of(options), HasSubstr("refused the token"));
        options.token = "t";
        Worker worker = connect(options);
        train(worker);
        EXPECT_EQ(worker.allreduce(Tensor::from(Floats{2})).to_vector<float>(), Floats{4});
      }));
    }
    workers.clear();
    EXPECT_TRUE(server.logs("finished"));
  });
}

}  // namespace
}  // namespace gradsum::test
