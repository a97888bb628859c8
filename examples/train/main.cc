#include <fmt/format.h>
#include <gradsum/gradsum.h>

#include <cstdio>
#include <exception>

#include "examples/train/data/planted.h"
#include "examples/train/deepfm.h"
#include "examples/train/fm.h"
#include "examples/train/gpu_fm.h"
#include "examples/train/options.h"
#include "examples/train/report.h"
#include "examples/train/trainer.h"

namespace gradsum::train {
namespace {

Inputs open_inputs(const Worker& worker, const Options& options) {
  if (options.train.empty()) {
    if (worker.rank() == 0) {
      fmt::print(
          stderr,
          "no --train, so generating ratings with a planted structure and noise of RMSE {}\n",
          planted_noise);
    }
    return planted_ratings(options.seed);
  }
  Inputs inputs;
  for (const std::string& path : options.train) inputs.train.push_back(Source::file(path));
  if (!options.test.empty()) inputs.test = Source::file(options.test);
  return inputs;
}

Result work(Worker& worker, const Options& options) {
  if (worker.rank() == 0 && !options.predictions.empty()) {
    std::vector<std::string> paths = options.train;
    paths.push_back(options.test);
    check_predictions_path(options.predictions, paths);
  }
  const Device device = options.device == Processor::cuda ? worker.cuda() : Device();
  const Problem problem =
      read_problem(open_inputs(worker, options), options.layout, options.labels);
  Settings settings = choose_settings(options, problem);
  settings.device = device;
  if (options.model == ModelKind::deepfm) {
    DeepFm model(worker, problem, settings);
    return fit(worker, model, problem, settings);
  }
  if (device.is_cuda()) {
    GpuFm model(worker, problem, settings);
    return fit(worker, model, problem, settings);
  }
  Fm model(worker, problem, settings);
  return fit(worker, model, problem, settings);
}

void print(std::FILE* file, const std::string& text) {
  if (std::fputs(text.c_str(), file) == EOF || std::fflush(file) != 0) {
    throw Error("cannot write the output");
  }
}

void report(const Options& options, Result& result) {
  std::optional<Quality> test;
  if (auto& predictions = result.test_predictions) {
    if (!options.predictions.empty()) write_predictions(options.predictions, *predictions);
    if (result.test_has_labels) {
      Metrics metrics(result.task);
      predictions->for_each([&](const Prediction& one) { metrics.add(one.value, one.label); });
      test = metrics.quality();
    }
  }
  print(stdout, options.json ? json_report(options, result, test) : text_report(result, test));
}

int run_command(const Usage& usage) {
  // Only a job knows which of mpirun's processes is the first.
  const int status = run({.threads = 1}, [&](const Worker& worker) {
    if (worker.rank() == 0) print(usage.status == 0 ? stdout : stderr, usage.text);
  });
  return status != 0 ? status : usage.status;
}

int run_command(const Options& options) {
  std::optional<Result> first_workers;
  const int status = run(options.run, [&](Worker& worker) {
    Result result = work(worker, options);
    if (worker.rank() == 0) first_workers = std::move(result);
  });
  // Outside the job, so that no rank's deadline runs while a long file is written.
  if (status == 0 && first_workers) report(options, *first_workers);
  return status;
}

}  // namespace
}  // namespace gradsum::train

int main(int argc, char** argv) {
  try {
    return std::visit([](const auto& command) { return gradsum::train::run_command(command); },
                      gradsum::train::parse_options(argc, argv));
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "gradsum-train: %s\n", error.what()));
    return 1;
  }
}
