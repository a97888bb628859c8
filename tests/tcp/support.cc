#include "tests/tcp/support.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <sstream>
#include <thread>

namespace gradsum::test {
namespace {

const bool without_the_users_token = unsetenv("GRADSUM_TOKEN") == 0;
const bool with_a_job_name = setenv("GRADSUM_JOB", "test", 1) == 0;

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) {
    ++count;
  }
  return count;
}

/// Polls the file for up to 20 seconds until it has `wanted`, and returns its text.
std::string await_text(int descriptor, const std::string& wanted, int times = 1) {
  std::string text;
  for (int i = 0; i < 4000 && occurrences(text, wanted) < times; ++i) {
    std::this_thread::sleep_for(5ms);
    std::ostringstream all;
    all << std::ifstream("/proc/self/fd/" + std::to_string(descriptor)).rdbuf();
    text = all.str();
  }
  return text;
}

}  // namespace

Scratch::Scratch() : root_(std::filesystem::temp_directory_path() / "gradsum-tcp-XXXXXX") {
  EXPECT_NE(mkdtemp(root_.data()), nullptr);
}

Scratch::~Scratch() { std::filesystem::remove_all(root_); }

std::string Scratch::write(const std::string& name, const std::string& text) const {
  std::ofstream(path(name), std::ios::binary) << text;
  return path(name);
}

ServerProcess::ServerProcess(Words arguments) : log_(memfd_create("log", MFD_CLOEXEC)) {
  arguments.insert(arguments.begin(), GRADSUM_SERVER);
  std::vector<char*> words;
  for (std::string& word : arguments) words.push_back(word.data());
  words.push_back(nullptr);
  pid_ = fork();
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(log_, STDOUT_FILENO);
    dup2(log_, STDERR_FILENO);
    execv(words[0], words.data());
    _exit(127);
  }
  const std::string line = await_text(log_, "\n");
  const std::string prefix = "listening on ";
  if (pid_ < 0 || !line.starts_with(prefix)) throw std::runtime_error("no server: " + line);
  address_ = line.substr(prefix.size(), line.find('\n') - prefix.size());
}

ServerProcess::~ServerProcess() {
  if (pid_ > 0) {
    signal(SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  close(log_);
}

void ServerProcess::signal(int number) const {
  ASSERT_GT(pid_, 0);
  kill(pid_, number);
  // Until all its threads have stopped, it may still answer.
  siginfo_t stopped{};
  if (number == SIGSTOP) waitid(P_PID, pid_, &stopped, WSTOPPED | WEXITED | WNOWAIT);
}

int ServerProcess::stop() {
  signal(SIGTERM);
  int status = 0;
  for (int i = 0; i < 4000; ++i, std::this_thread::sleep_for(5ms)) {
    if (waitpid(pid_, &status, WNOHANG) != pid_) continue;
    pid_ = 0;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return -1;
}

testing::AssertionResult ServerProcess::logs(const std::string& text, int times) const {
  const std::string log = await_text(log_, text, times);
  return testing::AssertionResult(occurrences(log, text) >= times) << log;
}

std::int64_t ServerProcess::peak_mib() const {
  return is_sanitized ? 0 : fact_of(pid_, "status", "VmHWM:") / 1024;
}

std::int64_t fact_of(int pid, const std::string& file, const std::string& key) {
  std::ifstream text("/proc/" + std::to_string(pid) + "/" + file);
  std::int64_t value = -1;
  for (std::string word; text >> word;) {
    if (word == key) text >> value;
  }
  EXPECT_GE(value, 0) << key;
  return value;
}

double ServerProcess::processor_seconds() const {
  clockid_t clock{};
  timespec time{};
  EXPECT_TRUE(clock_getcpuclockid(pid_, &clock) == 0 && clock_gettime(clock, &time) == 0);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

Fleet::Fleet(int count, Words arguments) : arguments_(std::move(arguments)), servers_(count) {
  for (std::optional<ServerProcess>& server : servers_) {
    addresses_.push_back(server.emplace(arguments_).address());
  }
}

void Fleet::restart(int server, const Words& more_arguments) {
  Words arguments = arguments_;
  arguments.insert(arguments.end(), more_arguments.begin(), more_arguments.end());
  arguments.insert(arguments.end(), {"--listen", addresses_[server]});
  servers_[server].emplace(arguments);
}

void Fleet::replace(int server) {
  restart(server);
  EXPECT_TRUE(servers_[server]->logs("has caught up", 2));
}

Words try_job(ConnectOptions options, const std::function<void(Worker&)>& function) {
  Words errors(options.size);
  std::vector<std::jthread> threads;
  options.threads = 1;
  for (options.rank = 0; options.rank < options.size; ++options.rank) {
    threads.emplace_back([&errors, &function, options] {
      try {
        Worker worker = connect(options);
        function(worker);
        worker.close();
      } catch (const std::exception& error) {
        errors[options.rank] = error.what();
      }
    });
  }
  threads.clear();
  return errors;
}

void run_job(const ConnectOptions& options, const std::function<void(Worker&)>& function) {
  EXPECT_THAT(try_job(options, function), testing::Each(""));
}

Floats train(Worker& worker) {
  constexpr int dim = 17;
  constexpr int height = 9000;
  const Table table =
      worker.table({.name = "t", .dim = dim, .optimizer = Adagrad{.lr = 0.5, .eps = 0.1}});
  std::vector<double> model(std::size_t{height} * dim);
  std::vector<double> squares(model.size());
  std::mt19937 random(7);
  for (int step = 0; step < 5; ++step) {
    std::vector<double> sums(model.size());
    for (int rank = 0; rank < worker.size(); ++rank) {
      Ids ids(std::array{20'000, 1, 0, 29}.at((step + rank) % 4));
      Floats gradients;
      for (std::int64_t& id : ids) {
        id = static_cast<std::int64_t>(random() % height);
        for (int k = 0; k < dim; ++k) {
          gradients.push_back(std::uniform_real_distribution<float>(-1, 1)(random));
          sums[id * dim + k] += gradients.back();
        }
      }
      if (rank == worker.rank()) table.push(ids, gradients);
    }
    worker.step();
    for (std::size_t i = 0; i < model.size(); ++i) {
      squares[i] += sums[i] * sums[i];
      model[i] -= 0.5 * sums[i] / (std::sqrt(squares[i]) + 0.1);
    }
  }
  Ids all;
  for (int id = 0; id < height; ++id) all.push_back(id);
  Floats result = rows(table, all);
  EXPECT_TRUE(
      std::ranges::equal(result, model, [](double a, double b) { return std::abs(a - b) < 1e-5; }));
  return result;
}

void expect_service(const ConnectOptions& options) {
  run_job(options, [](Worker& worker) {
    const Table table = worker.table(counter());
    table.push(Ids{1, 2}, Floats{1, 2});
    worker.step();
    EXPECT_EQ(rows(table, {1, 2}), (Floats{-1, -2}));
  });
}

}  // namespace gradsum::test
