#include <fmt/format.h>
#include <gradsum/gradsum.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <exception>
#include <thread>

#include "examples/train/options.h"
#include "examples/train/report.h"
#include "examples/train/trainer.h"

namespace gradsum::train {
namespace {

void print(std::FILE* file, const std::string& text) {
  if (std::fputs(text.c_str(), file) == EOF || std::fflush(file) != 0) {
    throw Error("cannot write the output");
  }
}

void report(const Options& options, Result& result) {
  if (result.test_predictions && !options.predictions.empty())
    write_predictions(options.predictions, *result.test_predictions);
  print(stdout, options.json ? json_report(options, result) : text_report(result));
}

int run_command(const Usage& usage) {
  if (launcher_rank() != 0) {
    if (usage.status == 0) return 0;
    // A launcher ends all processes when one fails. So the first gets time to print the mistake,
    // and this one repeats it only if it is still there, as when its own arguments alone are wrong.
    std::this_thread::sleep_for(std::chrono::seconds(5));
  }
  print(usage.status == 0 ? stdout : stderr, usage.text);
  return usage.status;
}

int run_command(const Options& options) {
  std::optional<Result> first_workers;
  const int status = run(options.run, [&](Worker& worker) {
    Result result = run_job(worker, options);
    if (worker.rank() == 0) first_workers = std::move(result);
  });
  // Outside the job, so that no rank's deadline runs while a long file is written.
  if (status == 0 && first_workers) report(options, *first_workers);
  return status;
}

}  // namespace
}  // namespace gradsum::train

int main(int argc, char** argv) {
  // A write past `ulimit -f` then fails with its cause.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  try {
    return std::visit([](const auto& command) { return gradsum::train::run_command(command); },
                      gradsum::train::parse_options(argc, argv));
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "gradsum-train: %s\n", error.what()));
    return 1;
  }
}
