#pragma once

#include <gradsum/gradsum.h>

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "examples/train/data/labels.h"
#include "examples/train/data/layout.h"

namespace gradsum::train {

enum class ModelKind : std::uint8_t { fm, deepfm };
enum class Processor : std::uint8_t { cpu, cuda };
/// Where dense parameters are kept: on the servers, or on every worker.
enum class Dense : std::uint8_t { server, allreduce };
enum class Precision : std::uint8_t { f32, bf16, f16 };

constexpr std::string_view to_string(ModelKind model) {
  return model == ModelKind::fm ? "fm" : "deepfm";
}
constexpr std::string_view to_string(Processor processor) {
  return processor == Processor::cpu ? "cpu" : "cuda";
}
constexpr std::string_view to_string(Dense dense) {
  return dense == Dense::server ? "server" : "allreduce";
}
constexpr std::string_view to_string(Precision precision) {
  if (precision == Precision::f32) return "f32";
  return precision == Precision::bf16 ? "bf16" : "f16";
}

/// The command line. What is absent is chosen from the data.
struct Options {
  std::vector<std::string> train{};
  std::vector<std::string> test{};
  LayoutOptions layout{};
  LabelOptions labels{};
  ModelKind model = ModelKind::fm;
  Dense dense = Dense::server;
  Processor device = Processor::cpu;
  std::string optimizer = "adagrad";
  std::optional<std::int64_t> dim{};
  std::optional<std::int64_t> epochs{};
  std::optional<std::int64_t> batch{};
  std::optional<double> lr{};
  std::optional<double> l2{};
  std::optional<double> validation{};
  std::uint64_t seed = 0;
  std::int64_t window_mib = 64;
  std::int64_t min_count = 1;
  std::optional<std::int64_t> evict_after_steps{};
  Precision storage = Precision::f32;
  Precision wire = Precision::f32;
  std::int64_t cache_rows = 0;
  RunOptions run{};
  std::string init_from{};
  std::string checkpoint{};
  std::int64_t checkpoint_steps = 50'000;
  bool resume = false;
  std::string predictions{};
  std::string export_folder{};
  bool json = false;
  /// The names of the flags on the command line.
  std::set<std::string> given{};
};

/// Help or a usage error, to print instead of training.
struct Usage {
  int status = 0;
  std::string text{};
};

std::variant<Options, Usage> parse_options(int argc, const char* const* argv);

}  // namespace gradsum::train
