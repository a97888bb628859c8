#include "worker/src/job.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "worker/src/checkpoint.h"
#include "worker/src/collectives/device_links.h"
#include "worker/src/collectives/group.h"
#include "worker/src/gpu/gpu_step.h"
#include "worker/src/gpu/gpu_table.h"
#include "worker/src/replicated_parameter.h"
#include "worker/src/saves.h"
#include "worker/src/variable.h"

namespace gradsum::detail {
namespace {

std::size_t bytes_of(const ps::Update& update) {
  return update.ids.span().size_bytes() + update.gradients.span().size_bytes() +
         update.narrow.span().size_bytes() + update.counts.span().size_bytes();
}

Tensor tensor_from(const BufferPool& buffers, const Shape& shape, DType dtype) {
  std::shared_ptr<std::byte> memory =
      buffers.allocate(static_cast<std::size_t>(shape.elements()) * element_bytes(dtype));
  const std::byte* first = memory.get();
  return Tensor::borrow(first, shape, dtype, {.owner = std::move(memory)});
}

}  // namespace

Job::Job(JobOptions options, ps::Node& node, ThreadPool& pool, BufferPool buffers,
         std::unique_ptr<Communicator> communicator)
    : options_(std::move(options)),
      node_(node),
      pool_(pool),
      buffers_(std::move(buffers)),
      communicator_(std::move(communicator)),
      saves_(std::make_unique<Saves>(*this)) {}

Job::~Job() = default;

void Job::connect(const Group& group, const Device& device) {
  if (gpu_communicator_ && !gpu_communicator_->suits(group.size())) gpu_communicator_ = nullptr;
  if (group.size() == 1) return;
  if (!std::exchange(connected_, true)) communicator_->connect(group);
  if (!device.is_cuda() || gpu_communicator_) return;
  gpu_communicator_ = link_gpus(group, device, *communicator_);
  linked_gpu_ = device.index();
}

void Job::finish_sums() const {
  if (gpu_communicator_) gpu_communicator_->finish_sums();
}

void Job::require_linkable(const Device& device) const {
  if (device.is_cuda() && linked_gpu_ && device.index() != linked_gpu_) {
    fail("collective: expected tensors on cuda:{}, as before, got {}", *linked_gpu_,
         to_string(device));
  }
}

Tensor Job::allocate(const Shape& shape, DType dtype, const Device& device) const {
  return device.is_cuda() ? Tensor::empty(shape, dtype, device)
                          : tensor_from(buffers_, shape, dtype);
}

Tensor Job::allocate_outgoing(const Shape& shape) const {
  return tensor_from(outgoing(), shape, DType::float32);
}

void Job::complete(const ps::Call& call) const {
  node_.wait(call);
  for (int shard = 0; shard < std::ssize(call.replies); ++shard) {
    const auto* refused = std::get_if<ps::Refused>(&call.replies[shard]);
    if (refused == nullptr) continue;
    if (!standalone()) throw Error(refused->reason);
    fail("{}; refused by {}", refused->reason, node_.shard_name(shard));
  }
}

std::shared_ptr<const ps::Call> Job::ask(const char* operation, ps::Client::Outbox requests,
                                         std::size_t bytes) const {
  std::shared_ptr<const ps::Call> call = node_.start(operation, std::move(requests), bytes);
  complete(*call);
  return call;
}

std::shared_ptr<Variable> Job::declare(const ps::Declaration& declaration) {
  const auto* table = std::get_if<TableOptions>(&declaration);
  if (table != nullptr && table->cache_rows > 0 && slack() == 0) {
    fail("{}: cache_rows needs a consistency of stale:N with N of at least 1, and the job's is {}",
         ps::title_of(declaration), to_string(options_.consistency));
  }
  if (table != nullptr) require_placeable(*table, *this);
  const auto known = std::ranges::find(variables_, ps::name_of(declaration), &Variable::name);
  if (known != variables_.end()) {
    (*known)->redeclare(declaration);
    list_gpu_tables();
    return *known;
  }
  settle();
  // The shards validate, after comparing, so that a mistake on one worker reaches all of them. A
  // name that is too long only has to stay so.
  ps::Declare request = {static_cast<std::uint32_t>(variables_.size()), declaration,
                         table != nullptr && table->device.is_cuda()};
  std::visit([](auto& options) { options.name = options.name.substr(0, ps::name_bytes_max + 1); },
             request.declaration);
  const std::shared_ptr<const ps::Call> call = node_.start("declare", to_all_shards(request), 0);
  try {
    complete(*call);
  } catch (const Error& error) {
    // Other shards may have had room for it.
    if (error.kind() == Error::Kind::refused) retract(request.table);
    throw;
  }
  const std::shared_ptr<Variable>& variable = variables_.emplace_back(std::visit(
      [&](const auto& options) { return make_variable(options, request.table, weak_from_this()); },
      declaration));
  list_gpu_tables();
  bool saves_at_end = false;
  for (const ps::Reply& reply : call->replies) {
    const auto* declared = std::get_if<ps::Declared>(&reply);
    if (declared == nullptr) continue;
    if (&reply == call->replies.data()) run_ = declared->run;
    if (declared->reserves) variable->set_limited();
    saves_->set_interval(std::chrono::milliseconds(declared->save_interval_ms));
    saves_at_end = saves_at_end || declared->saves_at_end;
  }
  if (saves_at_end && shards() > 1) {
    two_rounds_ = true;
    if (standalone() && rank() == 0 && request.table == 0) require_shared_folder(*this);
  }
  return variable;
}

void Job::list_gpu_tables() {
  gpu_tables_.clear();
  for (const std::shared_ptr<Variable>& variable : variables_) {
    if (GpuTable* table = variable->on_gpu()) gpu_tables_.push_back(table);
  }
}

void Job::move_to_gpu(std::uint32_t table, const TableOptions& options) {
  settle();
  const auto call = node_.start("declare", to_all_shards(ps::Declare{table, options, true}), 0);
  try {
    complete(*call);
  } catch (const Error& error) {
    const auto has_moved = [](const ps::Reply& reply) {
      return std::holds_alternative<ps::Declared>(reply);
    };
    if (std::ranges::any_of(call->replies, has_moved)) node_.fail(error.what());
    throw;
  }
}

void Job::inherit(ps::Declaration declaration) {
  if (std::ranges::count(variables_, ps::name_of(declaration), &Variable::name) > 0) return;
  // The job that saved it may have had another consistency.
  auto* table = std::get_if<TableOptions>(&declaration);
  if (table != nullptr && slack() == 0) table->cache_rows = 0;
  declare(declaration)->set_inherited();
}

void Job::retract(std::uint32_t table) {
  variables_.resize(table);
  ask_all("declare", ps::Retract{table});
}

void Job::finish_steps(std::size_t open_max) {
  try {
    for (; open_steps_.size() > open_max; open_steps_.pop_front()) {
      const auto& [number, call] = open_steps_.front();
      complete(*call);
      const auto* done = std::get_if<ps::Done>(&call->replies.front());
      const std::size_t rates =
          done != nullptr ? std::min(done->rates.size(), variables_.size()) : 0;
      for (std::size_t i = 0; i < rates; ++i) variables_[i]->note_lr(done->rates.data()[i], number);
    }
  } catch (const Error& error) {
    // Other shards may have applied the step, so there is no state to go on from.
    node_.fail(error.what());
  }
}

void Job::settle() {
  finish_steps();
  const auto is_cached = [](const auto& variable) {
    return ps::is_cached(variable->declaration());
  };
  if (std::ranges::none_of(variables_, is_cached)) return;
  std::vector<ps::Flush> flushes(static_cast<std::size_t>(shards()),
                                 {.when = ps::Flush::When::together});
  for (const std::shared_ptr<Variable>& variable : variables_) {
    ps::Updates updates = variable->empty_cache(*this);
    for (std::size_t shard = 0; shard < updates.size(); ++shard) {
      flushes[shard].updates.push_back(std::move(updates[shard]));
    }
  }
  send_flushes(flushes);
}

void Job::flush(std::span<ps::Update> updates, ps::Flush::When when) {
  if (updates.empty()) return;
  finish_steps();
  std::vector<ps::Flush> flushes;
  for (ps::Update& update : updates) flushes.push_back({{std::move(update)}, when});
  send_flushes(flushes);
}

void Job::send_flushes(std::span<ps::Flush> flushes) {
  ps::Client::Outbox requests;
  std::size_t bytes = 0;
  for (int shard = 0; shard < shards(); ++shard) {
    for (const ps::Update& update : flushes[shard].updates) bytes += bytes_of(update);
    requests.push_back({.peer = shard, .body = std::move(flushes[shard])});
  }
  open_steps_.push_back({steps_, node_.start("flush", std::move(requests), bytes)});
  finish_steps();
}

std::shared_ptr<const ps::Call> Job::send(bool leaving, std::size_t bytes) {
  const char* operation = leaving ? "leave" : "step";
  ps::Client::Outbox requests = to_each_shard([&](int shard) -> ps::Request {
    ps::Step& step = outgoing_[shard];
    if (two_rounds_) return ps::Stage{std::move(step), leaving};
    return leaving ? ps::Request(ps::Leave{std::move(step)}) : std::move(step);
  });
  if (!two_rounds_) return node_.start(operation, std::move(requests), bytes);
  ask(operation, std::move(requests), bytes);
  return node_.start(operation, to_all_shards(ps::Commit{}), bytes);
}

void Job::count_early(std::span<const ps::Update> updates) {
  for (const ps::Update& update : updates) early_bytes_ += bytes_of(update);
}

void Job::step() {
  check_gpu_calls(*this, ". The step has not ended; call step() again to end it");
  end_step(false);
}

void Job::end_step(bool leaving) {
  if (leaving) {
    helper_.finish_all();
    finish_steps();
  }
  outgoing_.assign(static_cast<std::size_t>(shards()),
                   {.number = steps_, .consistency = options_.consistency});
  std::vector<ReplicatedParameter*> replicas;
  std::size_t bytes = std::exchange(early_bytes_, 0);
  // From here on the pushes are spent, so a step that throws cannot be tried again.
  try {
    route_gpu_gradients(*this, leaving);
    for (const std::shared_ptr<Variable>& variable : variables_) {
      if (ReplicatedParameter* replica = variable->replica()) replicas.push_back(replica);
      updates_.clear();
      variable->end_step(*this, updates_);
      for (std::size_t shard = 0; shard < updates_.size(); ++shard) {
        bytes += bytes_of(updates_[shard]);
        outgoing_[shard].updates.push_back(std::move(updates_[shard]));
      }
    }
    if (!leaving) {
      step_replicas(*this, replicas);
      saves_->before_step();
    }
    open_steps_.push_back({steps_, send(leaving, bytes)});
  } catch (const std::exception& error) {
    node_.fail(error.what());
  }
  for (const std::shared_ptr<Variable>& variable : variables_) {
    variable->follow_replica();
  }
  // While the shards apply the step.
  helper_.finish_all();
  finish_steps(leaving ? 0 : options_.consistency.slack);
  ++steps_;
}

void Job::leave() {
  if (std::exchange(is_leaving_, true)) return;
  // Handles work until it has left, one way or the other.
  const std::shared_ptr<void> ends(nullptr, [this](void* /*none*/) { left_ = true; });
  finish_steps();
  std::optional<Error> mistake;
  try {
    check_gpu_calls(*this);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::refused) throw;
    mistake = error;
  }
  require_no_overflow(*this, true);
  for (const std::shared_ptr<Variable>& variable : variables_) variable->send_cache(*this);
  // No shard can hold what is meant for the other workers' replicas.
  const auto needs_step = [](const auto& variable) {
    return variable->replica() != nullptr && variable->changed();
  };
  if (std::ranges::any_of(variables_, needs_step)) step();
  saves_->finish();
  end_step(true);
  if (!mistake) mistake = saves_->take_failure("close");
  if (mistake) throw Error(*mistake);
}

}  // namespace gradsum::detail
