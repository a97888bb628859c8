#include "tests/fuzz/jobs.h"

#include <gradsum/core/error.h>

#include <utility>

namespace gradsum::fuzz {
namespace {

using namespace ps;

const Array<std::int64_t> ids(std::vector<std::int64_t>{1, 7, 4});

Update push_to(const Declaration& declaration) {
  const auto* table = std::get_if<TableOptions>(&declaration);
  const auto count = static_cast<std::size_t>(
      table != nullptr ? 3 * table->dim : std::get<ParameterOptions>(declaration).shape.elements());
  Update update = {.pushed = true, .ids = table != nullptr ? ids : Array<std::int64_t>()};
  if (std::visit([](const auto& options) { return options.wire; }, declaration) == DType::float32) {
    update.gradients = Array(std::vector(count, 0.5F));
  } else {
    update.narrow = Array(std::vector<std::uint16_t>(count, 0x3c00));
  }
  if (table != nullptr && table->min_count > 1) {
    update.counts = Array(std::vector<std::uint16_t>{1, 2, 9});
  }
  return update;
}

std::vector<Request> job_with(const Declaration& declaration) {
  const Update push = push_to(declaration);
  std::vector<Request> requests = {Declare{.declaration = declaration}};
  for (std::uint64_t step = 0; step < 2; ++step) {
    const bool increment = step > 0;
    requests.insert(
        requests.end(),
        {Pull{.ids = push.ids}, Step{.number = step, .updates = {push}},
         CheckpointRequest(
             OpenSave{.folder = "/saves", .incremental = increment, .step = step + 1}),
         CheckpointRequest(WritePart{"/saves", {step + 1, step + 1, increment ? 1U : 0U}}),
         CheckpointRequest(FollowSave{step + 1}), CheckpointRequest(FollowSave{step + 1})});
  }
  return requests;
}

}  // namespace

ShardOptions small_shard(std::shared_ptr<FileSystem> files) {
  return {.files = std::move(files),
          .memory_bytes_max = 1 << 20,
          .reply_bytes_max = 1 << 20,
          .save_thread = false};
}

std::vector<std::vector<Request>> sample_jobs() {
  const std::vector<Declaration> declarations = {
      TableOptions{.name = "t", .dim = 2, .optimizer = Adagrad{}, .init = Normal{}},
      TableOptions{.name = "t", .dim = 9, .rows = 10, .optimizer = Adam{}, .init = Uniform{}},
      TableOptions{.name = "t", .dim = 4, .optimizer = RowwiseAdagrad{}, .reduce = Reduce::mean},
      TableOptions{.name = "t", .dim = 1, .optimizer = Ftrl{}, .min_count = 3},
      TableOptions{.name = "t", .dim = 2, .rows = 10, .min_count = 2, .evict_after_steps = 1},
      TableOptions{.name = "t", .dim = 3, .optimizer = Adagrad{}, .storage = DType::bfloat16},
      TableOptions{.name = "t", .dim = 3, .cache_rows = 2, .wire = DType::float16},
      ParameterOptions{.name = "p", .shape = {2, 3}, .optimizer = Adam{}, .init = Constant{1}},
      ParameterOptions{.name = "p", .shape = {5}, .wire = DType::bfloat16}};
  std::vector<std::vector<Request>> jobs;
  jobs.reserve(declarations.size());
  for (const Declaration& declaration : declarations) jobs.push_back(job_with(declaration));
  return jobs;
}

Reply ask(Shard& shard, Request request) {
  Shard::Outbox outbox;
  shard.handle({.body = std::move(request)}, outbox);
  if (shard.failure()) throw Error(*shard.failure());
  if (outbox.empty()) throw Error("there is no answer");
  if (const auto* refused = std::get_if<Refused>(&outbox.back().body)) throw Error(refused->reason);
  return outbox.back().body;
}

}  // namespace gradsum::fuzz
