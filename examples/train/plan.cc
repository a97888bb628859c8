#include "examples/train/plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "examples/train/data/planted.h"

namespace gradsum::train {
namespace {

template <class T>
std::string text_of(const std::optional<T>& value) {
  if (!value) return "";
  if constexpr (std::is_enum_v<T>) {
    return std::string(to_string(*value));
  } else {
    return fmt::to_string(*value);
  }
}

std::string text_of(const std::vector<std::string>& columns) {
  std::set<std::string> names;
  for (const std::string& column : columns) names.insert(lower_case(column));
  return fmt::to_string(fmt::join(names, " "));
}

Flags flags_of(const Options& options) {
  return {{"--format", text_of(options.layout.format)},
          {"--separator", options.layout.separator},
          {"--decimal", text_of(options.layout.decimal)},
          {"--label", lower_case(options.layout.label)},
          {"--ignore", text_of(options.layout.ignore)},
          {"--categorical", text_of(options.layout.categorical)},
          {"--task", text_of(options.labels.task)},
          {"--positive", lower_case(options.labels.positive)},
          {"--model", std::string(to_string(options.model))},
          {"--dim", text_of(options.dim)},
          {"--epochs", text_of(options.epochs)},
          {"--batch", text_of(options.batch)},
          {"--optimizer", options.optimizer},
          {"--lr", text_of(options.lr)},
          {"--l2", text_of(options.l2)},
          {"--validation", text_of(options.validation)},
          {"--seed", fmt::to_string(options.seed)},
          {"--window", fmt::to_string(options.window_mib)},
          {"--min-count", fmt::to_string(options.min_count)},
          {"--evict-after", text_of(options.evict_after_steps)},
          {"--storage", std::string(to_string(options.storage))}};
}

Flags chosen_flags(Options options, const Problem& problem, const Settings& settings) {
  options.layout.format = problem.schema.format;
  options.layout.label = problem.schema.label;
  options.labels.task = problem.labels.task();
  if (options.labels.positive.empty()) options.labels.positive = problem.labels.positive();
  options.dim = settings.dim;
  options.epochs = settings.epochs;
  options.batch = settings.batch;
  options.lr = settings.lr;
  options.l2 = settings.l2;
  options.validation = settings.validation;
  return flags_of(options);
}

void check_flags(const Options& options, const SavedJob& job) {
  for (const auto& [name, value] : flags_of(options)) {
    // Without training files, these two describe the test file alone.
    const bool free = options.train.empty() && (name == "--separator" || name == "--decimal");
    const auto saved = job.flags.find(name);
    const std::string before = saved == job.flags.end() ? "" : saved->second;
    if (!options.given.contains(name) || free || value == before) continue;
    throw Error(fmt::format(
        "the checkpoint in {} was made {}, not with {}; leave {} out to go on, or train into "
        "another folder",
        options.checkpoint,
        before.empty() ? "without " + name : fmt::format("with {} {}", name, quote(before)),
        quote(value), name));
  }
}

Inputs open_inputs(const Options& options, bool generated, std::uint64_t seed) {
  Inputs inputs = generated ? planted_ratings(seed) : Inputs();
  for (const std::string& path : options.train) inputs.train.push_back(Source::file(path));
  if (!options.test.empty()) inputs.test = Source::file(options.test);
  return inputs;
}

Plan new_plan(const Options& options) {
  const bool generated = options.train.empty();
  if (generated && options.names_data) {
    throw Error(fmt::format("{} holds no checkpoint, and there is no --train to make one from",
                            options.checkpoint));
  }
  Problem problem =
      read_problem(open_inputs(options, generated, options.seed), options.layout, options.labels);
  const Settings settings = choose_settings(options, problem);
  SavedJob job{.flags = chosen_flags(options, problem, settings),
               .settings = settings,
               .learnt = learnt_from(problem),
               .generated = generated,
               .fingerprint = problem.fingerprint};
  return {.problem = std::move(problem), .job = std::move(job)};
}

Plan resumed_plan(const Options& options, SavedJob job) {
  check_flags(options, job);
  const bool generated = job.generated && options.train.empty();
  if (!generated && options.train.empty() && !job.history.finished) {
    throw Error(fmt::format("the job in {} has not finished, so it needs its --train files",
                            options.checkpoint));
  }
  Learnt learnt = job.learnt;
  if (!options.layout.separator.empty()) learnt.schema.separator = options.layout.separator;
  if (options.layout.decimal) learnt.notation.given = options.layout.decimal;
  Problem problem = reread_problem(open_inputs(options, generated, job.settings.seed), learnt);
  if (problem.train && problem.fingerprint != job.fingerprint) {
    throw Error(fmt::format(
        "the training data ({} rows) is not that of the checkpoint in {} ({} rows); give the same "
        "files, unchanged and in the same order, or train into another folder",
        problem.train->rows(), options.checkpoint,
        job.history.train_rows + job.history.validation_rows));
  }
  return {.problem = std::move(problem), .job = std::move(job)};
}

}  // namespace

Plan make_plan(const Options& options, std::optional<SavedJob> saved) {
  Plan plan = saved ? resumed_plan(options, std::move(*saved)) : new_plan(options);
  if (!options.predictions.empty() && !plan.problem.test) {
    throw Error("--predictions requires --test");
  }
  return plan;
}

}  // namespace gradsum::train
