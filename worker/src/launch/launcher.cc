#include "worker/src/launch/launcher.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <initializer_list>
#include <string_view>

namespace gradsum::detail {
namespace {

/// Empty if the variable is not set.
std::string_view env_text(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// From the first of these variables that begins with a number from 0 that fits an int.
std::optional<int> env_number(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const std::string_view text = env_text(name);
    int value = -1;
    std::from_chars(text.data(), text.data() + text.size(), value);
    if (value >= 0) return value;
  }
  return std::nullopt;
}

/// A batch script has SLURM_PROCID and SLURM_NTASKS too, but it is one process and has no step. The
/// numbers of Slurm's own steps, such as salloc's shell, are too large for an int.
std::optional<Launcher> find_srun() {
  const std::optional<int> rank = env_number({"SLURM_PROCID"});
  const std::optional<int> step = env_number({"SLURM_STEP_ID", "SLURM_STEPID"});
  if (!rank || !(step || rank > 0 || env_number({"SLURM_STEP_NUM_TASKS"}) > 1)) return std::nullopt;
  Launcher srun = {.name = "srun",
                   .rank = rank,
                   .size = env_number({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS"}),
                   .local_rank = env_number({"SLURM_LOCALID"}),
                   // Such as "4(x2),3", which begins with the count for the first host.
                   .local_size = env_number({"SLURM_STEP_TASKS_PER_NODE"})};
  if (const std::optional<int> job = env_number({"SLURM_JOB_ID", "SLURM_JOBID"}); job && step) {
    srun.identity = fmt::format("srun {} {}.{}", env_text("SLURM_CLUSTER_NAME"), *job, *step);
  }
  return srun;
}

Launcher::Recovery find_recovery() {
  for (const char* name : {"OMPI_MCA_orte_enable_recovery", "OMPI_MCA_mpi_ft_enable"}) {
    const std::string_view value = env_text(name);
    if (!value.empty() && value != "0" && value != "false") return Launcher::Recovery::on;
  }
  // Open MPI 5 does not tell its ranks about --enable-recovery.
  return env_number({"OMPI_VERSION"}) >= 5 ? Launcher::Recovery::unknown : Launcher::Recovery::off;
}

/// Open MPI's mpirun, MPICH's mpiexec and its relatives, or srun with PMI or PMIx. The variables of
/// PMIx count least, because an MPI_Init that finds no launcher sets them itself, for a world of
/// one.
std::optional<Launcher> find_mpiexec(const std::optional<Launcher>& srun) {
  Launcher mpi = {.name = "an MPI launcher",
                  .rank = env_number({"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID",
                                      "MV2_COMM_WORLD_RANK", "PMIX_RANK"}),
                  .size = env_number({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"}),
                  .local_rank = env_number({"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"}),
                  .local_size = env_number({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}),
                  .offers_mpi = true,
                  .recovery = find_recovery()};
  if (!mpi.rank) return std::nullopt;
  // An mpiexec that starts its daemons through srun passes their Slurm variables on to the ranks,
  // but unlike srun it also gives a local rank of its own.
  if (srun && !mpi.local_rank && (!mpi.size || srun->size == mpi.size)) {
    mpi = *srun;
    mpi.offers_mpi = true;
  } else if (const std::string_view space = env_text("PMIX_NAMESPACE");
             !space.empty() && env_number({"OMPI_COMM_WORLD_RANK"})) {
    // Open MPI 4's namespaces differ in only 16 bits, but it makes a random key for each launch.
    mpi.identity =
        fmt::format("mpi {} {}", space, env_text("OMPI_MCA_orte_precondition_transports"));
  }
  return mpi;
}

/// torchrun, or anything else that sets the variables of torch.distributed.
std::optional<Launcher> find_torchrun() {
  const std::string_view run_id = env_text("TORCHELASTIC_RUN_ID");
  Launcher torch = {.name = run_id.empty() ? "a launcher that sets WORLD_SIZE" : "torchrun",
                    .rank = env_number({"RANK"}),
                    .size = env_number({"WORLD_SIZE"}),
                    .local_rank = env_number({"LOCAL_RANK"}),
                    .local_size = env_number({"LOCAL_WORLD_SIZE"})};
  if (!torch.size || !(torch.rank || torch.local_rank)) return std::nullopt;
  // The run's id is often "none", but two launches cannot listen on one port of one host.
  const std::string_view master = env_text("MASTER_ADDR");
  const std::string_view port = env_text("MASTER_PORT");
  if (port.empty() && (run_id.empty() || run_id == "none")) return torch;
  std::array<char, 256> host{};
  if (master == "localhost" || master == "::1" || master.starts_with("127.")) {
    gethostname(host.data(), host.size() - 1);
  }
  torch.identity = fmt::format("torch {} {} {}:{}", run_id, host.data(), master, port);
  return torch;
}

}  // namespace

std::optional<Launcher> find_launcher() {
  std::optional<Launcher> srun = find_srun();
  std::optional<Launcher> mpi = find_mpiexec(srun);
  std::optional<Launcher> torch = find_torchrun();
  // torchrun is often started once on each host by one of the others. Without torchrun, the same
  // variables may be a script's copy of what MPI says, or be left over from a container's set-up.
  const bool is_torchrun = torch && !env_text("TORCHELASTIC_RUN_ID").empty();
  if (mpi && mpi->size && (!is_torchrun || torch->size == mpi->size)) return mpi;
  const bool copies_srun = torch && srun && torch->size == srun->size && torch->identity.empty();
  if (is_torchrun || (torch && torch->has_several() && !copies_srun)) return torch;
  return mpi ? mpi : srun;
}

}  // namespace gradsum::detail
