#pragma once

#include <gradsum/core/device.h>
#include <gradsum/core/dtype.h>
#include <gradsum/core/shape.h>
#include <gradsum/kernels/optimizer.h>

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

namespace gradsum {

struct Zeros {};

struct Constant {
  double value = 0;
};

struct Uniform {
  double low = 0;
  double high = 1;
};

struct Normal {
  double mean = 0;
  double std = 1;
};

/// How values start. A row's first value depends only on this, the seed, the name and the id.
using Initializer = std::variant<Zeros, Constant, Uniform, Normal>;

/// How the workers' values combine. The mean divides by the number of workers that took part.
enum class Reduce : std::uint8_t { sum, mean };

/// A table of rows, spread over the servers.
struct TableOptions {
  /// 1 to 255 bytes of any text, unique among a job's tables and parameters.
  std::string name{};
  /// The width of a row, 1 to 65,536.
  std::int64_t dim = 0;
  /// With it the table is an array and takes ids 0 to rows - 1; without, it takes any id.
  std::optional<std::int64_t> rows{};
  Optimizer optimizer{};
  Initializer init{};
  Reduce reduce = Reduce::sum;
  std::uint64_t seed = 0;
  /// An id gets a row once it has been pushed this often, from 1 to 65,535. Until then its
  /// gradients are dropped.
  std::int64_t min_count = 1;
  /// A row that has not been pushed for so many steps is dropped, and starts afresh.
  std::optional<std::int64_t> evict_after_steps{};
  /// Under stale:N, how many rows each worker keeps, so that hot ids need fewer messages.
  std::int64_t cache_rows = 0;
  /// How pulls and pushes travel: as float32, bfloat16 or float16. Sums stay float32.
  DType wire = DType::float32;
  /// How the servers keep rows: as float32, or as bfloat16 with seeded stochastic rounding.
  DType storage = DType::float32;
  /// With a GPU, which every worker names for itself, each shard keeps its rows and their state in
  /// the memory of the one beside it. Calls with ids on the host queue their work on its stream.
  Device device{};
  /// How much of that GPU this worker's shard may fill with them. The rows in use stay there, and
  /// the rest are on the host. By default all tables together take half of what is free.
  std::optional<std::int64_t> device_bytes_max{};
};

/// A dense float32 tensor, split over the servers.
struct ParameterOptions {
  std::string name{};
  Shape shape{};
  Optimizer optimizer{};
  Initializer init{};
  Reduce reduce = Reduce::sum;
  std::uint64_t seed = 0;
  /// Keep a copy on each worker instead, and allreduce its gradient at each step. The bits are the
  /// same either way.
  bool replicated = false;
  /// Where this worker's pulls land, and where a replica lives.
  Device device{};
  /// As for a table.
  DType wire = DType::float32;
};

}  // namespace gradsum
