#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace gradsum::detail {

/// What the environment says about the program that started this process: mpirun, torchrun, srun
/// or the like.
struct Launcher {
  /// Whether mpirun was told to go on after a rank has died, which spoils its exit status.
  enum class Recovery : std::uint8_t { off, on, unknown };

  /// Whether it has certainly started more processes than this one.
  bool has_several() const { return size > 1 || rank > 0 || local_size > 1; }
  /// Whether it has said which of how many processes this one is.
  bool has_place() const { return rank && size && *rank < *size; }

  /// For messages, such as "torchrun".
  std::string name{};
  std::optional<int> rank{};
  std::optional<int> size{};
  /// The same among the processes on this host.
  std::optional<int> local_rank{};
  std::optional<int> local_size{};
  /// The same in all processes of this launch, and different in any other that runs at the same
  /// time. Empty if the launcher has nothing of the kind.
  std::string identity{};
  /// Whether it offers MPI_Init a way to find the others, which this build's MPI may still not use.
  bool offers_mpi = false;
  Recovery recovery = Recovery::off;
};

/// Empty if no launcher started this process. Where one launcher has started another, as srun does
/// torchrun, the inner one counts.
std::optional<Launcher> find_launcher();

}  // namespace gradsum::detail
