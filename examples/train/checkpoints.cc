#include "examples/train/checkpoints.h"

#include <fmt/format.h>

#include <utility>

namespace gradsum::train {

Checkpoints::Checkpoints(Worker& worker, const std::string& folder, std::int64_t interval_steps)
    : worker_(worker),
      folder_(folder),
      best_folder_(folder + (folder.ends_with('/') ? "best" : "/best")),
      interval_steps_(interval_steps) {}

std::optional<SavedJob> Checkpoints::find() {
  std::optional<SavedJob> job;
  const std::optional<Checkpoint> latest = worker_.find_checkpoint(folder_);
  if (latest) {
    job = from_metadata(latest->metadata, folder_);
    found_in_ = folder_;
    if (job->history.finished) return job;
  }
  const std::optional<Checkpoint> best = worker_.find_checkpoint(best_folder_);
  if (best && (!latest || best->step > latest->step)) {
    found_in_ = best_folder_;
    return from_metadata(best->metadata, best_folder_);
  }
  if (job && !best && job->history.best_epoch > 0) {
    throw Error(fmt::format("{} is missing; it held the model of epoch {}, the best so far",
                            best_folder_, job->history.best_epoch));
  }
  return job;
}

void Checkpoints::begin(const SavedJob& job) {
  if (found_in_) {
    worker_.load(*found_in_);
  } else {
    worker_.save(folder_, {.metadata = metadata(job)});
  }
}

void Checkpoints::save(const SavedJob& job) {
  // An epoch changes every row, so only a save within one gains from being an increment.
  worker_.save_async(folder_,
                     {.incremental = job.history.current.rows > 0, .metadata = metadata(job)});
}

void Checkpoints::save_best(const SavedJob& job) {
  worker_.save(best_folder_, {.keep = 1, .metadata = metadata(job)});
}

void Checkpoints::load_best(const History& history) {
  if (history.best_epoch == std::ssize(history.epochs)) return;
  // Unless this job has saved there since it resumed, it gets the latest of any job's.
  const History loaded = from_metadata(worker_.load(best_folder_).metadata, best_folder_).history;
  if (std::ssize(loaded.epochs) != history.best_epoch ||
      loaded.epochs.back().train_loss != history.best().train_loss) {
    throw Error(fmt::format(
        "the latest model in {} is not this run's of epoch {}; another run has saved there",
        best_folder_, history.best_epoch));
  }
}

void Checkpoints::finish(const SavedJob& job) {
  worker_.save(folder_, {.keep = 1, .metadata = metadata(job)});
}

std::string Checkpoints::metadata(const SavedJob& job) const {
  return worker_.rank() == 0 ? to_metadata(job) : "";
}

}  // namespace gradsum::train
