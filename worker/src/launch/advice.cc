#include "worker/src/launch/advice.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <fstream>
#include <set>
#include <string>
#include <thread>

#include "core/src/parallel.h"

namespace gradsum::detail {
namespace {

/// How many processors an unbound thread gets. In a container that is not all of the host's.
int unbound_processors() {
  int count = 0;
  std::thread([&] {
    std::array<cpu_set_t, 8> all{};
    std::memset(all.data(), 0xff, sizeof all);
    sched_setaffinity(0, sizeof all, all.data());
    count = allowed_processors();
  }).join();
  return count;
}

/// Whether the calling thread's processors are all hardware threads of one core.
bool has_one_core() {
  std::array<cpu_set_t, 8> mask{};
  sched_getaffinity(0, sizeof mask, mask.data());
  std::set<std::string> cores;
  for (std::size_t cpu = 0; cpu < 8 * sizeof mask && cores.size() < 2; ++cpu) {
    if (!CPU_ISSET_S(cpu, sizeof mask, mask.data())) continue;
    std::string siblings = std::to_string(cpu);
    std::ifstream(
        fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >>
        siblings;
    cores.insert(siblings);
  }
  return cores.size() == 1;
}

void advise_on_binding(const Launcher& launcher) {
  static std::atomic_flag advised;
  if (!has_one_core()) return;
  const int own = allowed_processors();
  const int all = unbound_processors();
  // Binding costs nothing if the ranks of this host fill it.
  if (all / own <= std::max(1, launcher.local_size.value_or(1)) || advised.test_and_set()) return;
  fmt::print(stderr,
             "gradsum: this rank is bound to one core, so it uses {} of {} processors; give mpirun "
             "--bind-to none, or srun --cpus-per-task, or set threads to keep it so\n",
             own, all);
}

void advise_on_status(const Launcher& launcher, const RunOptions& options) {
  static std::atomic_flag advised;
  // Ranks outlive one another only under recovery, so a job that asks for that has likely got it.
  const bool likely = launcher.recovery == Launcher::Recovery::unknown &&
                      (options.drop_workers || (options.replicas > 1 && options.connect.empty()));
  if ((launcher.recovery != Launcher::Recovery::on && !likely) || advised.test_and_set()) return;
  fmt::print(stderr,
             "gradsum: with --enable-recovery, mpirun may exit with status 0 though the job has "
             "failed. For a true status leave that out: keep replicas on gradsum-server programs, "
             "and start workers that may be dropped one by one\n");
}

}  // namespace

void advise_on_launch(const Launcher& launcher, const RunOptions& options) {
  if (launcher.rank != 0) return;
  if (options.threads == 0) advise_on_binding(launcher);
  advise_on_status(launcher, options);
}

bool is_pinned() { return allowed_processors() < unbound_processors(); }

}  // namespace gradsum::detail
