#include "tests/support/child.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <system_error>
#include <thread>
#include <utility>

namespace gradsum::test {
namespace {

std::string text_so_far(int descriptor) {
  std::ostringstream text;
  text << std::ifstream("/proc/self/fd/" + std::to_string(descriptor)).rdbuf();
  return text.str();
}

}  // namespace

Child::Child(const std::vector<std::string>& settings, const std::function<int()>& main)
    : out_(memfd_create("out", MFD_CLOEXEC)), err_(memfd_create("err", MFD_CLOEXEC)) {
  static_cast<void>(std::fflush(nullptr));
  pid_ = fork();
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid_ > 0) return;
  alarm(30);
  dup2(out_, STDOUT_FILENO);
  dup2(err_, STDERR_FILENO);
  for (const std::string& setting : settings) {
    const std::size_t sign = setting.find('=');
    const std::string name = setting.substr(0, sign);
    sign == std::string::npos ? unsetenv(name.c_str())
                              : setenv(name.c_str(), &setting[sign + 1], 1);
  }
  int status = 1;
  try {
    status = main();
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  }
  static_cast<void>(std::fflush(nullptr));
  _exit(status);
}

Child::~Child() {
  if (pid_ > 0) {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  close(out_);
  close(err_);
}

std::string Child::first_line() const {
  std::string text;
  for (int i = 0; i < 4000 && text.find('\n') == std::string::npos; ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    text = text_so_far(out_);
  }
  return text.substr(0, text.find('\n'));
}

Outcome Child::wait() {
  int raw = 0;
  waitpid(std::exchange(pid_, 0), &raw, 0);
  const int status = WIFEXITED(raw) ? WEXITSTATUS(raw) : 128 + WTERMSIG(raw);
  return {.status = status,
          .timed_out = status == 128 + SIGALRM,
          .out = text_so_far(out_),
          .err = text_so_far(err_)};
}

}  // namespace gradsum::test
