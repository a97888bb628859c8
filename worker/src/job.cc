#include "worker/src/job.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "worker/src/variable.h"

namespace gradsum::detail {

Job::Job(ps::Roles roles, ps::Node& node, ThreadPool& pool, BufferPool buffers,
         std::unique_ptr<Communicator> communicator)
    : roles_(roles),
      node_(node),
      pool_(pool),
      buffers_(std::move(buffers)),
      communicator_(std::move(communicator)),
      replicas_(pool, buffers_) {}

Tensor Job::allocate(const Shape& shape, DType dtype) const {
  std::shared_ptr<std::byte> memory =
      buffers_.allocate(static_cast<std::size_t>(shape.elements()) * element_bytes(dtype));
  const std::byte* first = memory.get();
  return Tensor::borrow(first, shape, dtype, {.owner = std::move(memory)});
}

void Job::complete(const ps::Call& call) const {
  node_.wait(call);
  for (const ps::Reply& reply : call.replies) {
    if (const auto* refused = std::get_if<ps::Refused>(&reply)) throw Error(refused->reason);
  }
}

ps::Client::Outbox Job::to_all_shards(const ps::Request& request) const {
  ps::Client::Outbox requests;
  requests.reserve(static_cast<std::size_t>(shards()));
  for (int shard = 0; shard < shards(); ++shard)
    requests.push_back({.peer = shard, .body = request});
  return requests;
}

std::shared_ptr<Variable> Job::declare(const ps::Declaration& declaration) {
  // The shards validate, after comparing, so that a mistake on one worker reaches all of them.
  const auto known =
      std::ranges::find_if(variables_, [&](const std::shared_ptr<Variable>& variable) {
        return variable->name() == ps::name_of(declaration);
      });
  const auto number = static_cast<std::uint32_t>(known - variables_.begin());
  const bool repeated = known != variables_.end();
  complete(*node_.start("declare", to_all_shards(ps::Declare{number, repeated, declaration}), 0));
  if (repeated) return *known;
  return variables_.emplace_back(std::visit(
      [&](const auto& options) { return make_variable(options, number, weak_from_this()); },
      declaration));
}

void Job::step() {
  ps::Client::Outbox requests = to_all_shards(ps::Step{.number = steps_});
  std::vector<ps::Update> replicated;
  std::size_t bytes = 0;
  for (const std::shared_ptr<Variable>& variable : variables_) {
    std::vector<ps::Update> updates = variable->end_step(*this);
    if (variable->replica()) {
      replicated.insert(replicated.end(), updates.begin(), updates.end());
      continue;
    }
    for (std::size_t shard = 0; shard < updates.size(); ++shard) {
      bytes +=
          updates[shard].ids.span().size_bytes() + updates[shard].gradients.span().size_bytes();
      std::get<ps::Step>(requests[shard].body).updates.push_back(std::move(updates[shard]));
    }
  }
  try {
    replicas_.step(*this, replicated);
    complete(*node_.start("step", std::move(requests), bytes));
  } catch (const Error& error) {
    // Other shards may have applied the step, so there is no state to go on from.
    node_.abort(error.what());
    throw;
  }
  ++steps_;
}

void Job::leave() {
  if (std::ranges::any_of(variables_, [](const auto& variable) { return variable->pushed(); })) {
    step();
  }
  complete(*node_.start("leave", to_all_shards(ps::Leave{}), 0));
}

}  // namespace gradsum::detail
