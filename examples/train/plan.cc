#include "examples/train/plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "examples/train/data/planted.h"
#include "examples/train/data/random.h"
#include "examples/train/export_folder.h"
#include "examples/train/predictions.h"
#include "examples/train/upgrade.h"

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
          {"--list", text_of(options.layout.lists)},
          {"--weight", lower_case(options.layout.weight)},
          {"--user", lower_case(options.layout.user)},
          {"--item", lower_case(options.layout.item)},
          {"--init-from", options.init_from.empty() ? "" : "a model"},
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

Flags first_flags(Options options, const Problem& problem) {
  const Schema& schema = problem.learnt.schema;
  options.layout.format = schema.format;
  options.layout.label = schema.label;
  if (schema.format == Format::ratings) {
    options.layout.user = schema.features[0];
    options.layout.item = schema.features[1];
  }
  options.labels.task = problem.labels.task();
  if (options.labels.positive.empty()) options.labels.positive = problem.labels.positive();
  return flags_of(options);
}

/// Throws Error for a flag that has another value than the model in `folder`, unless it is `free`.
void check_flags(const Options& options, const SavedJob& job, const std::string& folder,
                 const std::set<std::string>& free) {
  for (const auto& [name, value] : flags_of(options)) {
    const auto saved = job.flags.find(name);
    const std::string before = saved == job.flags.end() ? "" : saved->second;
    if (!options.given.contains(name) || free.contains(name) || value == before) continue;
    throw Error(fmt::format(
        "the checkpoint in {} was made {}, not with {}; leave {} out to go on, or train anew into "
        "another folder",
        folder, before.empty() ? "without " + name : fmt::format("with {} {}", name, quote(before)),
        quote(value), name));
  }
}

/// With the --separator and --decimal of the options, for files that the job has not read before.
Learnt for_new_files(Learnt learnt, const Options& options) {
  if (!options.layout.separator.empty()) learnt.schema.separator = options.layout.separator;
  if (options.layout.decimal) learnt.notation.given = options.layout.decimal;
  return learnt;
}

/// Tells a model from those that had other files, flags or earlier models.
std::uint64_t identity_of(const SavedJob& job) {
  std::uint64_t hash = hash_number(job.base, job.fingerprint);
  for (const auto& [name, value] : job.flags) hash = hash_text(hash, name + value);
  return hash;
}

Plan new_plan(Worker& worker, const Options& options, const Inputs& inputs) {
  Problem problem = read_problem(worker, inputs, options.layout, options.labels);
  SavedJob job{.flags = first_flags(options, problem),
               .settings = choose_settings(options, problem),
               .learnt = problem.learnt,
               .generated = options.train.empty(),
               .fingerprint = problem.train->fingerprint()};
  return {.problem = std::move(problem), .job = std::move(job)};
}

Plan continued_plan(Worker& worker, const Options& options, const Inputs& inputs,
                    const SavedJob& base) {
  Learnt learnt = for_new_files(base.learnt, options);
  if (const std::string weight = lower_case(options.layout.weight); !weight.empty()) {
    const Schema& schema = learnt.schema;
    const bool has_columns = schema.format == Format::csv || schema.format == Format::ratings;
    if (!has_columns || weight == schema.label || std::ranges::count(schema.features, weight) > 0) {
      throw Error(
          fmt::format("--weight must name a column that the model in {} does not learn from",
                      options.init_from));
    }
    learnt.schema.weight = weight;
  }
  Problem problem = reread_problem(worker, inputs, std::move(learnt), true);
  SavedJob job{.flags = base.flags,
               .settings = continue_settings(options, problem, base.settings),
               .learnt = problem.learnt,
               .fingerprint = problem.train->fingerprint(),
               .base = identity_of(base)};
  for (const auto& [name, value] : flags_of(options)) {
    if (options.given.contains(name)) job.flags[name] = value;
  }
  return {.problem = std::move(problem), .job = std::move(job)};
}

Plan resumed_plan(Worker& worker, const Options& options, const Inputs& inputs, SavedJob job) {
  const bool is_named = job.history.finished && !job.chained_fingerprint;
  Problem problem = reread_problem(worker, inputs, for_new_files(job.learnt, options));
  if (problem.train && job.chained_fingerprint) upgrade_place_in_data(job, *problem.train);
  if (problem.train && problem.train->fingerprint() != job.fingerprint) {
    throw Error(fmt::format(
        "the training data ({} rows) is not that of the checkpoint in {} ({} rows); give the same "
        "files, unchanged and in the same order, or go on with new ones through --init-from and "
        "another --checkpoint",
        problem.train->rows(), options.checkpoint,
        job.history.train_rows + job.history.validation_rows));
  }
  return {
      .problem = std::move(problem), .job = std::move(job), .is_new = false, .is_named = is_named};
}

SavedJob find_finished_model(Worker& worker, const Options& options) {
  const std::string& folder = options.init_from;
  const std::optional<Checkpoint> found = worker.find_checkpoint(folder);
  if (!found) throw Error(fmt::format("--init-from: {} holds no checkpoint", folder));
  SavedJob base = from_metadata(found->metadata, folder);
  if (!base.history.finished) {
    throw Error(fmt::format(
        "--init-from: the job in {0} has not finished; finish it with --checkpoint {0} --resume",
        folder));
  }
  check_flags(options, base, folder,
              {"--init-from", "--separator", "--decimal", "--weight", "--epochs", "--batch", "--lr",
               "--l2", "--validation", "--window"});
  return base;
}

/// The earlier model may have been deleted since, but must not have been replaced.
void check_base(Worker& worker, const Options& options, const SavedJob& job) {
  const std::optional<Checkpoint> found = worker.find_checkpoint(options.init_from);
  if (!found || identity_of(from_metadata(found->metadata, options.init_from)) == job.base) return;
  throw Error(fmt::format(
      "the checkpoint in {} went on from another model than the one now in {}; remove it, or train "
      "into another folder",
      options.checkpoint, options.init_from));
}

/// Before any file is read, which may take long.
void check_start(const Options& options, const std::optional<SavedJob>& saved) {
  const std::string& folder = options.checkpoint;
  if (!saved) {
    if (!options.resume || !options.train.empty()) return;
    throw Error(
        fmt::format("{} holds no checkpoint, and there is no --train to make one from", folder));
  }
  if (!options.resume) {
    throw Error(fmt::format(
        "{} holds a checkpoint; {}", folder,
        options.init_from.empty()
            ? "give --resume to go on from it, or another folder"
            : "give the new model a folder of its own, or --resume if it is that model's"));
  }
  // Without training files, these two describe the test files alone.
  check_flags(options, *saved, folder,
              options.train.empty() ? std::set<std::string>{"--separator", "--decimal"}
                                    : std::set<std::string>{});
  if (!saved->generated && options.train.empty() && !saved->history.finished) {
    throw Error(
        fmt::format("the job in {} has not finished, so it needs its --train files", folder));
  }
}

void check_predictions(const Options& options, const Inputs& inputs) {
  if (inputs.test.empty()) throw Error("--predictions requires --test");
  std::vector<std::string> paths;
  for (const Source& source : inputs.train) paths.push_back(source.name());
  for (const Source& source : inputs.test) paths.push_back(source.name());
  check_predictions_path(options.predictions, paths);
  if (ExportFolder::would_write(options.export_folder, options.predictions))
    throw Error(fmt::format("--predictions would overwrite {} of the export", options.predictions));
}

void check_outputs(const Options& options, const Inputs& inputs) {
  if (!options.predictions.empty()) check_predictions(options, inputs);
  std::vector<std::string> names = options.train;
  names.insert(names.end(), options.test.begin(), options.test.end());
  const std::string checkpoint = options.run.connect.empty() ? options.checkpoint : "";
  for (const std::string& output : {checkpoint, options.export_folder, options.predictions}) {
    for (const std::string& name : names) {
      if (output.empty() || !stands_for(name, output)) continue;
      throw Error(fmt::format(
          "{} lies within {}, so the next run would read it as data; put it elsewhere, or start "
          "its name with _",
          output, name));
    }
  }
}

void announce(const Options& options, const Plan& plan) {
  const std::string& folder = options.checkpoint;
  const History& history = plan.job.history;
  if (plan.is_new && options.resume) {
    fmt::print(stderr, "{} holds no checkpoint yet, so starting from the beginning\n", folder);
  } else if (history.finished) {
    fmt::print(stderr, "the model in {} is finished, so it is not trained again\n", folder);
  } else if (!plan.is_new) {
    fmt::print(stderr, "resuming from {}, after {} epoch(s) and {} rows\n", folder,
               history.epochs.size(), history.current.rows);
  }
  if (plan.is_new && !options.init_from.empty())
    fmt::print(stderr, "going on from the model in {}\n", options.init_from);
  if (plan.job.generated) {
    fmt::print(stderr,
               "no --train, so generating ratings with a planted structure and noise of RMSE {}\n",
               planted_noise);
  }
  if (plan.problem.labels.task() == Task::ranking && plan.problem.test && !plan.problem.train) {
    fmt::print(stderr,
               "recall and NDCG leave out each user's own items, so they need the --train files\n");
  }
}

}  // namespace

void note_settings(const Settings& settings, Flags& flags) {
  flags["--dim"] = fmt::to_string(settings.dim);
  flags["--epochs"] = fmt::to_string(settings.epochs);
  flags["--batch"] = fmt::to_string(settings.batch);
  flags["--lr"] = fmt::to_string(settings.lr);
  flags["--l2"] = fmt::to_string(settings.l2);
  flags["--validation"] = fmt::to_string(settings.validation);
  flags["--window"] = fmt::to_string(settings.window_bytes >> 20);
}

Plan make_plan(Worker& worker, const Options& options, std::optional<SavedJob> saved) {
  check_start(options, saved);
  if (saved && !options.init_from.empty()) check_base(worker, options, *saved);
  std::optional<SavedJob> base;
  if (!saved && !options.init_from.empty()) base = find_finished_model(worker, options);

  Inputs inputs = open_inputs(options.train, options.test);
  if (options.train.empty() && (!saved || saved->generated)) {
    Inputs planted = planted_ratings(saved ? saved->settings.seed : options.seed);
    inputs.train = std::move(planted.train);
    if (inputs.test.empty()) inputs.test = std::move(planted.test);
  }
  if (worker.rank() == 0) check_outputs(options, inputs);

  Plan plan = saved  ? resumed_plan(worker, options, inputs, std::move(*saved))
              : base ? continued_plan(worker, options, inputs, *base)
                     : new_plan(worker, options, inputs);
  add_test_files(worker, inputs.test, !options.predictions.empty(), plan.problem);
  note_settings(plan.job.settings, plan.job.flags);
  if (worker.rank() == 0) announce(options, plan);
  return plan;
}

}  // namespace gradsum::train
