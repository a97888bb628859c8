#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/process.h"
#include "tests/worker/rows.h"

namespace gradsum::test {

using Words = std::vector<std::string>;
using namespace std::chrono_literals;

/// An empty folder that is removed with all in it.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  ~Scratch();

  std::string path(const std::string& name) const { return root_ + "/" + name; }
  /// Returns the file's path.
  std::string write(const std::string& name, const std::string& text) const;

 private:
  std::string root_;
};

/// A gradsum-server, on a free port of loopback unless the arguments say otherwise. It dies with
/// the thread that started it.
class ServerProcess {
 public:
  explicit ServerProcess(Words arguments = {});
  ServerProcess(const ServerProcess&) = delete;
  ~ServerProcess();

  const std::string& address() const { return address_; }
  std::string port() const { return address_.substr(address_.rfind(':') + 1); }
  void signal(int number) const;
  /// Sends SIGTERM, and returns the exit status.
  int stop();
  /// Waits for a few seconds until its stderr has `text`, so many `times`.
  testing::AssertionResult logs(const std::string& text, int times = 1) const;
  int pid() const { return pid_; }
  /// Of resident memory. It is 0 under a sanitizer, which keeps freed memory and shadows the rest.
  std::int64_t peak_mib() const;
  double processor_seconds() const;

 private:
  int pid_ = 0;
  int log_ = -1;
  std::string address_;
};

/// Servers for jobs with replicas. Each has two of them.
class Fleet {
 public:
  explicit Fleet(int count, Words arguments = {});

  const Words& addresses() const { return addresses_; }
  ServerProcess& operator[](int server) { return *servers_[server]; }
  /// Kills it if it is still there, and starts another at its address.
  void restart(int server, const Words& more_arguments = {});
  /// The same, and waits until that has caught up.
  void replace(int server);

 private:
  Words arguments_;
  Words addresses_;
  std::deque<std::optional<ServerProcess>> servers_;
};

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool is_sanitized = true;
#else
constexpr bool is_sanitized = false;
#endif

/// The number after `key` in a file of /proc/PID.
std::int64_t fact_of(int pid, const std::string& file, const std::string& key);

/// Runs `function` as each rank of a job, on threads. Returns what each threw, or empty strings.
Words try_job(ConnectOptions options, const std::function<void(Worker&)>& function);
/// The same, and expects no error.
void run_job(const ConnectOptions& options, const std::function<void(Worker&)>& function);

/// Takes five steps of Adagrad on up to 20,000 random rows each, and expects the rows of a serial
/// model. Returns them.
Floats train(Worker& worker);
/// A job of one worker takes one step, on a table that must be new.
void expect_service(const ConnectOptions& options);

}  // namespace gradsum::test
