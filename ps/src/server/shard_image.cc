#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "core/src/overloaded.h"
#include "ps/src/server/shard.h"

namespace gradsum::ps {

std::vector<Image> Shard::describe() const {
  std::vector<Image> images = {
      ShardImage{steps_applied_, consistency_, first_to_step_, contributors_, history()}};
  std::uint32_t table = 0;
  for (const Catalog::Entry& entry : catalog_.entries()) {
    images.emplace_back(TableImage{{table++, entry.declaration}, entry.optimizer_steps});
  }
  for (int worker = 0; worker < options_.workers; ++worker) {
    images.emplace_back(WorkerImage{worker, standing(worker)});
    for (const Envelope<Request>& request : members_[worker].held) {
      images.emplace_back(HeldImage{worker, request.call, request.body});
    }
  }
  mailbox_.describe(images);
  return images;
}

void Shard::take(Image image) {
  const auto take_shard = [&](const ShardImage& shard) {
    steps_applied_ = shard.steps_applied;
    consistency_ = shard.consistency;
    first_to_step_ = shard.first_to_step;
    contributors_ = std::max(shard.contributors, 1);
    archivist_.set_history(shard.history);
  };
  const auto take_table = [&](const TableImage& table) {
    if (table.declare.table != catalog_.entries().size()) fail("replica: a table is out of order");
    catalog_.declare(table.declare);
    catalog_.reset(table.declare.table, table.declare.declaration, table.optimizer_steps);
  };
  const auto take_worker = [&](WorkerImage& worker) {
    Member& target = member(worker.worker);
    if (target.left || !target.held.empty()) fail("replica: a worker is out of order");
    catalog_.check(worker.standing.last);
    for (const Update& each : worker.standing.flushed.updates) catalog_.check({.updates = {each}});
    static_cast<Standing&>(target) = std::move(worker.standing);
    present_ -= target.left ? 1 : 0;
  };
  const auto take_held = [&](HeldImage& held) {
    Envelope<Request> request = {held.worker, held.call, std::move(held.request)};
    const bool left = member(held.worker).left;
    if (Mailbox::takes(request.body)) {
      Outbox none;
      return mailbox_.handle(std::move(request), none);
    }
    const auto* step = std::get_if<Step>(&request.body);
    if (step != nullptr) catalog_.check(*step);
    if (left || (step == nullptr && !std::holds_alternative<Meet>(request.body) &&
                 !std::holds_alternative<Flush>(request.body) &&
                 !std::holds_alternative<Declare>(request.body))) {
      fail("replica: worker {} cannot be waiting with that request", held.worker);
    }
    hold(request);
  };
  std::visit(Overloaded{take_shard, take_table, take_worker, take_held}, image);
}

}  // namespace gradsum::ps
