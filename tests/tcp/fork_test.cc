// A forked child keeps none of its parent's connections open.

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "ps/src/standalone/server.h"
#include "ps/src/system/unshared_descriptor.h"
#include "tests/support/child.h"
#include "tests/tcp/support.h"

namespace gradsum::test {
namespace {

using testing::HasSubstr;

/// Makes children that do nothing, and that last as long as this does in the test's own process.
class Idlers {
 public:
  Idlers() { EXPECT_EQ(pipe2(pipe_.data(), O_CLOEXEC), 0); }
  Idlers(const Idlers&) = delete;
  ~Idlers() {
    for (const int end : pipe_) close(end);
  }

  void fork_one() const {
    if (fork() != 0) return;
    close(pipe_[1]);
    char byte = 0;
    _exit(static_cast<int>(read(pipe_[0], &byte, 1)));
  }

 private:
  std::array<int, 2> pipe_{};
};

TEST(Fork, TheDeathOfAWorkerThatHasAChildIsSeenAtOnce) {
  const ServerProcess server({"--shards", "2"});
  const Idlers idlers;
  Child doomed({}, [&] {
    Worker worker = connect({.servers = {server.address()}, .timeout_ms = 600'000});
    worker.step();
    idlers.fork_one();
    worker.step();
    return raise(SIGKILL);
  });
  EXPECT_EQ(doomed.wait().status, 128 + SIGKILL);
  expect_service({.servers = {server.address()}, .timeout_ms = 5000});
}

TEST(Fork, TheDeathOfAServerThatHasAChildIsSeenAtOnceAndFreesItsPort) {
  const Idlers idlers;
  std::array<int, 2> cue{};
  ASSERT_EQ(pipe2(cue.data(), O_CLOEXEC), 0);
  Child doomed({}, [&] {
    const ps::Server server({});
    fmt::print("{}\n", to_string(server.address()));
    static_cast<void>(std::fflush(stdout));
    char byte = 0;
    if (read(cue[0], &byte, 1) == 1) idlers.fork_one();
    return raise(SIGKILL);
  });
  const std::string address = doomed.first_line();
  Worker worker = connect({.servers = {address}, .timeout_ms = 5000});
  worker.step();
  ASSERT_EQ(write(cue[1], "!", 1), 1);
  doomed.wait();
  EXPECT_THAT(error_of([&] { worker.step(); }), HasSubstr("lost server 0"));
  EXPECT_NO_THROW(ServerProcess({"--listen", address}));
  for (const int end : cue) close(end);
}

TEST(Fork, AChildMayConnectByItselfAndTheParentsJobGoesOn) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer lets no child of several threads start another";
#endif
  const ServerProcess first;
  const ServerProcess second;
  Worker worker = connect({.servers = {first.address()}});
  Child child({}, [&] {
    Worker own = connect({.servers = {second.address()}});
    own.step();
    return 0;
  });
  EXPECT_EQ(child.wait().status, 0);
  train(worker);
}

TEST(Fork, AChildThatDestroysAnInheritedDescriptorClosesNoneOfItsOwn) {
  const auto open_null = [] { return ::open("/dev/null", O_WRONLY | O_CLOEXEC); };
  ps::UnsharedDescriptor inherited(open_null);
  Child child({}, [&] {
    const int own = open_null();
    if (own == inherited.get() || write(inherited.get(), "!", 1) == 1) return 2;
    inherited = {};
    return write(own, "!", 1) == 1 ? 0 : 3;
  });
  EXPECT_EQ(child.wait().status, 0);
  EXPECT_EQ(write(inherited.get(), "!", 1), 1);
}

}  // namespace
}  // namespace gradsum::test
