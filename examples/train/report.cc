#include "examples/train/report.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "examples/train/progress.h"

namespace gradsum::train {
namespace {

using Json = nlohmann::ordered_json;

Json quality_json(Task task, const std::optional<Quality>& quality) {
  if (!quality) return nullptr;
  if (const auto& ranks = quality->ranks) {
    return {{"recall", ranks->recall},
            {"ndcg", ranks->ndcg},
            {"most_popular", {{"recall", ranks->popular_recall}, {"ndcg", ranks->popular_ndcg}}},
            {"users", ranks->users}};
  }
  if (task == Task::regression) return {{"rmse", quality->loss}};
  return {{"auc", quality->auc ? Json(*quality->auc) : Json()}, {"log_loss", quality->loss}};
}

Json epochs_json(Task task, const History& history) {
  Json epochs = Json::array();
  for (const Epoch& epoch : history.epochs) {
    epochs.push_back({{"train_loss", epoch.train_loss},
                      {"validation", quality_json(task, epoch.validation)},
                      {"seconds", epoch.seconds}});
  }
  return epochs;
}

Json shard_json(const ShardCounters& shard) {
  Json tables = Json::array();
  for (const PartCounters& part : shard.tables) {
    tables.push_back({{"rows", part.rows},
                      {"waiting_ids", part.waiting_ids},
                      {"evicted_rows", part.evicted_rows},
                      {"memory_bytes", part.memory_bytes},
                      {"pulled_rows", part.pulled_rows},
                      {"pushed_rows", part.pushed_rows},
                      {"pulled_bytes", part.pulled_bytes},
                      {"pushed_bytes", part.pushed_bytes}});
  }
  Json workers = Json::array();
  for (const WaitCounters& worker : shard.workers) {
    workers.push_back({{"steps_last", worker.steps_last}, {"waited_for_ns", worker.waited_for_ns}});
  }
  return {
      {"steps", shard.steps},       {"step_ns", shard.step_ns}, {"step_ns_max", shard.step_ns_max},
      {"apply_ns", shard.apply_ns}, {"tables", tables},         {"workers", workers}};
}

Json counters_json(const Counters& counters) {
  Json tables = Json::array();
  for (const TableCounters& table : counters.tables) {
    tables.push_back({{"name", table.name},
                      {"pulled_ids", table.pulled_ids},
                      {"pulled_distinct", table.pulled_distinct},
                      {"pushed_ids", table.pushed_ids},
                      {"pushed_distinct", table.pushed_distinct},
                      {"cache_hits", table.cache_hits},
                      {"prefetch_hits", table.prefetch_hits}});
  }
  Json shards = Json::array();
  for (const ShardCounters& shard : counters.shards) shards.push_back(shard_json(shard));
  return {{"tables", tables}, {"shards", shards}};
}

}  // namespace

std::string text_report(const Result& result) {
  const History& judged = result.job.judged();
  std::string text = fmt::format("epoch {} of {} kept, {:.0f} examples/s\n", judged.best_epoch,
                                 judged.epochs.size(), result.job.history.examples_per_second());
  if (const auto& validation = judged.best().validation) {
    text += fmt::format("validation {}\n", describe(result.task(), *validation));
  }
  if (result.test) text += fmt::format("test {}\n", describe(result.task(), *result.test));
  return text;
}

std::string json_report(const Options& options, const Result& result) {
  const SavedJob& job = result.job;
  const History& judged = job.judged();
  const Settings& settings = job.settings;
  const Task task = result.task();
  const Json report = {
      {"format", to_string(job.learnt.schema.format)},
      {"task", to_string(task)},
      {"generated", job.generated},
      {"positive", task == Task::classification ? Json(job.learnt.labels.positive.text) : Json()},
      {"notices", result.notices},
      {"rows",
       {{"train", judged.train_rows},
        {"validation", judged.validation_rows},
        {"test", result.test_rows}}},
      {"chosen", job.chosen},
      {"trial_seconds", result.trial_seconds},
      {"settings",
       {{"model", to_string(settings.model)},
        {"dense", to_string(settings.dense)},
        {"dim", settings.dim},
        {"epochs", settings.epochs},
        {"batch", settings.batch},
        {"optimizer", settings.optimizer_name},
        {"lr", settings.lr},
        {"l2", settings.l2},
        {"validation", settings.validation},
        {"seed", settings.seed},
        {"min_count", settings.min_count},
        {"evict_after", settings.evict_after_steps ? Json(*settings.evict_after_steps) : Json()},
        {"storage", to_string(settings.storage)},
        {"wire", to_string(settings.wire)},
        {"cache_rows", settings.cache_rows}}},
      {"consistency", options.run.consistency},
      {"workers", result.workers},
      {"replicas", options.run.replicas},
      {"epochs", epochs_json(task, judged)},
      {"best_epoch", judged.best_epoch},
      {"refit", job.rehearsal ? epochs_json(task, job.history) : Json()},
      {"examples_per_second", job.history.examples_per_second()},
      {"validation", quality_json(task, judged.best().validation)},
      {"test", quality_json(task, result.test)},
      {"counters", counters_json(result.counters)}};
  // Labels and column names come from the user's files, which need not be UTF-8.
  return report.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace gradsum::train
