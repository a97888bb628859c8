#include "ps/src/shard/imager.h"

#include <utility>

#include "core/src/fail.h"
#include "core/src/overloaded.h"

namespace gradsum::ps {

std::vector<Image> ShardImager::describe(const Shard& shard) {
  std::vector<Image> images = {
      ShardImage{shard.steps_.state(), shard.history(), shard.catalog_.clock()}};
  std::uint32_t table = 0;
  for (const Catalog::Entry& entry : shard.catalog_.entries()) {
    images.emplace_back(TableImage{{table++, entry.declaration}, entry.optimizer_steps});
  }
  for (int worker = 0; worker < shard.options_.workers; ++worker) {
    images.emplace_back(WorkerImage{worker, shard.state_of(worker)});
    for (const Envelope<Request>& request : shard.coordinator_.members()[worker].held) {
      images.emplace_back(HeldImage{worker, request.call, request.body});
    }
  }
  return images;
}

void ShardImager::take(Shard& shard, Image image) {
  Catalog& catalog = shard.catalog_;
  Coordinator& coordinator = shard.coordinator_;
  const auto take_shard = [&](const ShardImage& whole) {
    if (!catalog.entries().empty()) fail("replica: a shard's image is out of order");
    shard.steps_.set_state(whole.steps);
    shard.archivist_.set_history(whole.history);
    catalog.restart(whole.clock);
  };
  const auto take_table = [&](const TableImage& table) {
    catalog.declare(table.declare);
    catalog.reset(table.declare.table, table.declare.declaration, table.optimizer_steps);
  };
  const auto take_worker = [&](WorkerImage& worker) {
    Coordinator::Member& target = coordinator.member(worker.worker);
    if (target.left || !target.held.empty()) fail("replica: a worker is out of order");
    catalog.check(worker.state.last);
    for (const Update& each : worker.state.flushed.updates) catalog.check({.updates = {each}});
    static_cast<WorkerState&>(target) = std::move(worker.state);
    if (target.left) coordinator.note_left(worker.worker);
  };
  const auto take_held = [&](HeldImage& held) {
    const auto* step = std::get_if<Step>(&held.request);
    if (step != nullptr) catalog.check(*step);
    const bool can_wait = step != nullptr || std::holds_alternative<Meet>(held.request) ||
                          std::holds_alternative<Flush>(held.request) ||
                          std::holds_alternative<Declare>(held.request);
    if (coordinator.member(held.worker).left || !can_wait)
      fail("replica: worker {} cannot be waiting with that request", held.worker);
    coordinator.hold({held.worker, held.call, std::move(held.request)});
  };
  std::visit(Overloaded{take_shard, take_table, take_worker, take_held}, image);
}

}  // namespace gradsum::ps
