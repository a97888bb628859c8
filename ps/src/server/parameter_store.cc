#include "ps/src/server/parameter_store.h"

#include <gradsum/kernels/add_n.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "core/src/fail.h"
#include "kernels/src/cpu/rows.h"
#include "kernels/src/update_rule.h"
#include "ps/src/server/copying.h"
#include "ps/src/server/first_values.h"

namespace gradsum::ps {

std::size_t planes_of(const ParameterOptions& parameter) {
  return 1 + state_width(parameter.optimizer, 1);
}

ParameterStore::ParameterStore(const ParameterOptions& parameter, std::uint32_t number,
                               const ShardOptions& options, MemoryBudget& budget)
    : options_(options),
      range_(
          part_of(static_cast<std::size_t>(parameter.replicated ? 0 : parameter.shape.elements()),
                  number, options.shard, options.shards)),
      planes_(planes_of(parameter)),
      share_(budget, title_of(parameter)) {
  const std::size_t plane_bytes = range_.size() * sizeof(float);
  share_.resize(planes_ * plane_bytes);
  memory_ = allocate(plane_bytes);
  state_ = allocate((planes_ - 1) * plane_bytes);
  values_ = {reinterpret_cast<float*>(memory_.get()), range_.size()};
  FirstValues(parameter.init, parameter.seed, parameter.name).fill(0, values_, range_.begin);
  initialise_state(parameter.optimizer, values_.size(), state());
}

Rows ParameterStore::pull(const Pull& request) {
  if (request.ids.size() > 0) fail("pull: a parameter takes no ids, got {}", request.ids.size());
  require_reply_fits(values_.size(), options_);
  return {.values = {memory_, values_}, .lent = true};
}

void ParameterStore::check(const Update& update) const {
  const std::size_t expected = update.pushed ? values_.size() : 0;
  if (update.ids.size() != 0 || values_in(update) != expected) {
    fail("push: expected no ids and {} values, got {} and {}", expected, update.ids.size(),
         values_in(update));
  }
}

bool ParameterStore::apply(const Change& change) {
  if (change.updates.size() == 1 && change.divisor == 1) {
    return update(change, change.updates[0]->gradients.data());
  }
  const Shape shape = {static_cast<std::int64_t>(values_.size())};
  std::vector<Gradient> terms;
  terms.reserve(change.updates.size());
  for (const Update* update : change.updates) {
    terms.emplace_back(Tensor::borrow(update->gradients.data(), shape));
  }
  const std::shared_ptr<std::byte> memory = options_.buffers.allocate(values_.size_bytes());
  const std::span sum(reinterpret_cast<float*>(memory.get()), values_.size());
  add_n(terms, {.out = Tensor::borrow(sum.data(), shape), .pool = options_.pool});
  finish_sum(change, sum, [&](std::span<double> wide) {
    for (const Update* update : change.updates) {
      for (std::size_t i = 0; i < wide.size(); ++i) wide[i] += update->gradients.data()[i];
    }
  });
  return update(change, sum.data());
}

bool ParameterStore::update(const Change& change, const float* gradients) {
  take_back_values();
  return cpu::update_dense(change.optimizer, change.step, values_, state(), gradients,
                           options_.pool);
}

void ParameterStore::take_back_values() {
  // Replacing the pointer, even with itself, orders this thread after one that has just dropped a
  // reply.
  std::shared_ptr<std::byte> own =
      memory_.use_count() > 1 ? options_.buffers.allocate(values_.size_bytes()) : memory_;
  if (own != memory_) std::copy_n(memory_.get(), values_.size_bytes(), own.get());
  memory_ = std::move(own);
  values_ = {reinterpret_cast<float*>(memory_.get()), values_.size()};
}

Usage ParameterStore::usage() const {
  return {.memory_bytes = static_cast<std::int64_t>(share_.bytes())};
}

// An element's value and state go together, since each is updated from the other.
std::optional<Slice> ParameterStore::copy_out(CopyPlace& place, std::size_t bytes) const {
  if (place.next >= values_.size()) return std::nullopt;
  const std::size_t count =
      std::clamp<std::size_t>(bytes / sizeof(float) / planes_, 1, values_.size() - place.next);
  Slice slice = {.place = std::exchange(place.next, place.next + count)};
  for (std::size_t plane = 0; plane < planes_; ++plane) {
    const float* first = part().plane(plane) + slice.place;
    slice.arrays.push_back(to_bytes(std::vector(first, first + count)));
  }
  return slice;
}

void ParameterStore::copy_in(const Slice& slice) {
  for (std::size_t plane = 0; plane < planes_; ++plane) {
    const std::size_t count = array_of<float>(slice, plane).size();
    require_fit(count <= values_.size() && slice.place <= values_.size() - count, slice);
  }
  take_back_values();
  for (std::size_t plane = 0; plane < planes_; ++plane) {
    std::ranges::copy(array_of<float>(slice, plane), part().plane(plane) + slice.place);
  }
}

}  // namespace gradsum::ps
