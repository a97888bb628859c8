#include <gradsum/kernels/add_n.h>

#include <algorithm>
#include <vector>

#include "core/src/fail.h"
#include "kernels/src/cpu/rows.h"
#include "kernels/src/update_rule.h"
#include "ps/src/protocol/placement.h"
#include "ps/src/server/first_values.h"
#include "ps/src/server/store.h"

namespace gradsum::ps {
namespace {

class ParameterStore final : public Store {
 public:
  ParameterStore(const ParameterOptions& parameter, Range part, const ShardOptions& options)
      : options_(options),
        memory_(allocate((part.size() + state_width(parameter.optimizer, part.size())) *
                         sizeof(float))),
        values_(reinterpret_cast<float*>(memory_.get()), part.size()) {
    FirstValues(parameter.init, parameter.seed, parameter.name).fill(0, values_, part.begin);
    initialise_state(parameter.optimizer, values_.size(), state());
  }

  Array<float> pull(std::span<const std::int64_t> ids) override {
    if (!ids.empty()) fail("pull: a parameter takes no ids, got {}", ids.size());
    const std::shared_ptr<std::byte> memory = options_.buffers.allocate(values_.size_bytes());
    const std::span copy(reinterpret_cast<float*>(memory.get()), values_.size());
    std::ranges::copy(values_, copy.begin());
    return {memory, copy};
  }

  void check(const Update& update) const override {
    const std::size_t expected = update.pushed ? values_.size() : 0;
    if (update.ids.size() != 0 || update.gradients.size() != expected) {
      fail("push: expected no ids and {} values, got {} and {}", expected, update.ids.size(),
           update.gradients.size());
    }
  }

  void apply(const Change& change) override {
    if (change.updates.size() == 1 && change.divisor == 1) {
      update(change, change.updates[0]->gradients.data());
      return;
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
    update(change, sum.data());
  }

 private:
  float* state() const { return values_.data() + values_.size(); }

  void update(const Change& change, const float* gradients) {
    cpu::update_dense(change.optimizer, change.step, values_, state(), gradients, options_.pool);
  }

  const ShardOptions& options_;
  std::shared_ptr<std::byte> memory_;
  std::span<float> values_;
};

}  // namespace

std::unique_ptr<Store> make_store(const ParameterOptions& parameter, std::uint32_t number,
                                  const ShardOptions& options) {
  const auto elements =
      static_cast<std::size_t>(parameter.replicated ? 0 : parameter.shape.elements());
  return std::make_unique<ParameterStore>(
      parameter, part_of(elements, number, options.shard, options.shards), options);
}

}  // namespace gradsum::ps
