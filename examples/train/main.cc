#include <fmt/format.h>
#include <gradsum/gradsum.h>

#include <chrono>
#include <cstdio>
#include <exception>
#include <thread>

#include "examples/train/data/planted.h"
#include "examples/train/deepfm.h"
#include "examples/train/fm.h"
#include "examples/train/gpu_fm.h"
#include "examples/train/options.h"
#include "examples/train/plan.h"
#include "examples/train/report.h"
#include "examples/train/trainer.h"

namespace gradsum::train {
namespace {

std::string describe_start(const std::string& folder, const std::optional<SavedJob>& saved) {
  if (!saved)
    return fmt::format("{} holds no checkpoint yet, so starting from the beginning", folder);
  const History& history = saved->history;
  if (history.finished)
    return fmt::format("the model in {} is finished, so it is not trained again", folder);
  return fmt::format("resuming from {}, after {} epoch(s) and {} rows", folder,
                     history.epochs.size(), history.current.rows);
}

Result work(Worker& worker, const Options& options) {
  if (worker.rank() == 0 && !options.predictions.empty()) {
    std::vector<std::string> paths = options.train;
    paths.push_back(options.test);
    check_predictions_path(options.predictions, paths);
  }
  const Device device = options.device == Processor::cuda ? worker.cuda() : Device();
  std::unique_ptr<Checkpoints> checkpoints;
  std::optional<SavedJob> saved;
  if (!options.checkpoint.empty()) {
    checkpoints =
        std::make_unique<Checkpoints>(worker, options.checkpoint, options.checkpoint_steps);
    saved = checkpoints->find();
    if (saved && !options.resume) {
      throw Error(
          fmt::format("{} holds a checkpoint; give --resume to go on from it, or another folder",
                      options.checkpoint));
    }
  }
  const std::string start = describe_start(options.checkpoint, saved);
  auto [problem, job] = make_plan(options, std::move(saved));
  if (worker.rank() == 0 && options.resume) fmt::print(stderr, "{}\n", start);
  if (worker.rank() == 0 && job.generated) {
    fmt::print(stderr,
               "no --train, so generating ratings with a planted structure and noise of RMSE {}\n",
               planted_noise);
  }

  Settings& settings = job.settings;
  settings.dense = options.dense;
  settings.device = device;
  settings.wire = options.wire;
  settings.cache_rows = options.cache_rows;
  settings.prefetch = options.prefetch;
  std::unique_ptr<Model> model;
  if (settings.model == ModelKind::deepfm) {
    model = std::make_unique<DeepFm>(worker, problem, settings);
  } else if (device.is_cuda()) {
    model = std::make_unique<GpuFm>(worker, problem, settings);
  } else {
    model = std::make_unique<Fm>(worker, problem, settings);
  }
  Result result = fit(worker, *model, problem, job, checkpoints.get());
  if (worker.rank() == 0 && options.json) result.counters = worker.counters();
  return result;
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
