#include "examples/train/report.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "examples/train/progress.h"

namespace gradsum::train {
namespace {

using Json = nlohmann::ordered_json;

const Epoch& best_epoch(const Result& result) {
  return result.history.epochs.at(static_cast<std::size_t>(result.history.best_epoch - 1));
}

Json quality_json(Task task, const std::optional<Quality>& quality) {
  if (!quality) return nullptr;
  if (task == Task::regression) return {{"rmse", quality->loss}};
  return {{"auc", quality->auc ? Json(*quality->auc) : Json()}, {"log_loss", quality->loss}};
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
                      {"cache_hits", table.cache_hits}});
  }
  Json shards = Json::array();
  for (const ShardCounters& shard : counters.shards) shards.push_back(shard_json(shard));
  return {{"tables", tables}, {"shards", shards}};
}

}  // namespace

std::string text_report(const Result& result, const std::optional<Quality>& test) {
  std::string text =
      fmt::format("epoch {} of {} kept, {:.0f} examples/s\n", result.history.best_epoch,
                  result.history.epochs.size(), result.history.examples_per_second());
  if (const auto& validation = best_epoch(result).validation) {
    text += fmt::format("validation {}\n", describe(result.task, *validation));
  }
  if (test) text += fmt::format("test {}\n", describe(result.task, *test));
  return text;
}

std::string json_report(const Options& options, const Result& result,
                        const std::optional<Quality>& test) {
  Json epochs = Json::array();
  for (const Epoch& epoch : result.history.epochs) {
    epochs.push_back({{"train_loss", epoch.train_loss},
                      {"validation", quality_json(result.task, epoch.validation)},
                      {"seconds", epoch.seconds}});
  }
  const Settings& settings = result.settings;
  const Json report = {
      {"format", to_string(result.format)},
      {"task", to_string(result.task)},
      {"generated", result.generated},
      {"positive", result.task == Task::classification ? Json(result.positive) : Json()},
      {"notices", result.notices},
      {"rows",
       {{"train", result.history.train_rows},
        {"validation", result.history.validation_rows},
        {"test", result.test_rows}}},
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
      {"epochs", epochs},
      {"best_epoch", result.history.best_epoch},
      {"examples_per_second", result.history.examples_per_second()},
      {"validation", quality_json(result.task, best_epoch(result).validation)},
      {"test", quality_json(result.task, test)},
      {"counters", counters_json(result.counters)}};
  // Labels and column names come from the user's files, which need not be UTF-8.
  return report.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace gradsum::train
