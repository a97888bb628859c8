#include "tests/support/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <sstream>
#include <system_error>

namespace gradsum::test {
namespace {

std::string read_and_close(int descriptor) {
  std::ostringstream text;
  text << std::ifstream("/proc/self/fd/" + std::to_string(descriptor)).rdbuf();
  close(descriptor);
  return text.str();
}

}  // namespace

Outcome run_process(const std::vector<std::string>& command, int timeout_s) {
  std::vector<std::string> words = {"timeout", "--kill-after=5", std::to_string(timeout_s)};
  words.insert(words.end(), command.begin(), command.end());
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  const int out = memfd_create("out", MFD_CLOEXEC);
  const int err = memfd_create("err", MFD_CLOEXEC);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, err, STDERR_FILENO);
  pid_t child = 0;
  const int failure = posix_spawnp(&child, "timeout", &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) throw std::system_error(failure, std::generic_category(), "posix_spawnp");

  int raw = 0;
  waitpid(child, &raw, 0);
  const int status = WIFEXITED(raw) ? WEXITSTATUS(raw) : 128 + WTERMSIG(raw);
  return {.status = status,
          .timed_out = status == 124 || WIFSIGNALED(raw),
          .out = read_and_close(out),
          .err = read_and_close(err)};
}

Outcome run_mpi(int ranks, const std::vector<std::string>& command, int timeout_s) {
  std::vector<std::string> words = {"env",
                                    "OMPI_MCA_pml=ob1",
                                    "OMPI_MCA_btl=self,vader",
                                    "OMPI_MCA_oob_tcp_if_include=lo",
                                    GRADSUM_MPIEXEC,
                                    "--allow-run-as-root",
                                    "--oversubscribe",
                                    "--bind-to",
                                    "none",
                                    "-np",
                                    std::to_string(ranks)};
  words.insert(words.end(), command.begin(), command.end());
  return run_process(words, timeout_s);
}

}  // namespace gradsum::test
