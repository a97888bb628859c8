// gradsum-id-stream: pushes ever-new ids to an embedded server, and prints its memory as it goes.

#include <fmt/format.h>
#include <gradsum/gradsum.h>
#include <unistd.h>

#include <fstream>
#include <numeric>
#include <string_view>

namespace {

constexpr std::int64_t batch = 10'000;

std::int64_t resident_bytes() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

void stream(const gradsum::TableOptions& options, std::int64_t steps) {
  gradsum::Worker worker = gradsum::local();
  const gradsum::Table table = worker.table(options);
  std::vector<std::int64_t> ids(batch);
  const std::vector<float> gradients(batch * options.dim, 1);
  const std::int64_t start_bytes = resident_bytes();
  for (std::int64_t step = 1; step <= steps; ++step) {
    std::iota(ids.begin(), ids.end(), step * batch);
    table.push(ids, gradients);
    worker.step();
    if (step % (steps / 10) != 0) continue;
    const auto bytes = static_cast<double>(resident_bytes());
    const std::int64_t kept = std::min(step, options.evict_after_steps.value_or(step)) * batch;
    fmt::print("{:>11} ids: {:7.1f} MiB resident, {:5.1f} bytes for each id kept\n", step * batch,
               bytes / 0x1p20,
               (bytes - static_cast<double>(start_bytes)) / static_cast<double>(kept));
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view mode = argc == 2 ? argv[1] : "";
  gradsum::TableOptions options = {.name = "stream", .dim = 16, .optimizer = gradsum::Adagrad{}};
  if (mode == "bf16") options.storage = gradsum::DType::bfloat16;
  if (mode == "counts" || mode == "evict-counts") options.min_count = 3;
  if (mode == "evict" || mode == "evict-counts") options.evict_after_steps = 100;
  if (mode != "rows" && mode != "bf16" && options.min_count == 1 && !options.evict_after_steps) {
    fmt::print(stderr, "usage: gradsum-id-stream rows|bf16|counts|evict|evict-counts\n");
    return 2;
  }
  stream(options, options.evict_after_steps ? 10'000 : 500);
}
