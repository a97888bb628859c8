#include "ps/src/storage/parameter_store.h"

#include <algorithm>
#include <utility>

#include "kernels/src/cpu/rows.h"
#include "kernels/src/update_rule.h"
#include "ps/src/protocol/declaration.h"
#include "ps/src/storage/first_values.h"

namespace gradsum::ps {

std::size_t planes_of(const ParameterOptions& parameter) {
  return 1 + state_width(parameter.optimizer, 1);
}

ParameterStore::ParameterStore(const ParameterOptions& parameter, Range range,
                               StorageContext& context)
    : context_(context),
      range_(range),
      planes_(planes_of(parameter)),
      share_(context.budget, title_of(parameter)) {
  const std::size_t plane_bytes = range_.size() * sizeof(float);
  share_.resize(planes_ * plane_bytes);
  values_ = allocate(plane_bytes);
  state_ = allocate((planes_ - 1) * plane_bytes);
  FirstValues(parameter.init, parameter.seed, parameter.name)
      .fill(0, {plane(0), range_.size()}, range_.begin);
  initialise_state(parameter.optimizer, range_.size(), plane(1));
}

float* ParameterStore::plane(std::size_t index) const {
  return index == 0 ? reinterpret_cast<float*>(values_.get())
                    : reinterpret_cast<float*>(state_.get()) + (index - 1) * range_.size();
}

bool ParameterStore::update(const float* gradients, const UpdateRule& rule) {
  take_back_values();
  return cpu::update_dense(rule.optimizer, rule.step, {plane(0), range_.size()}, plane(1),
                           gradients, context_.pool);
}

void ParameterStore::read(std::size_t plane, std::size_t first, std::span<float> out) const {
  std::copy_n(this->plane(plane) + first, out.size(), out.begin());
}

void ParameterStore::write(std::size_t plane, std::size_t first, std::span<const float> floats) {
  take_back_values();
  std::ranges::copy(floats, this->plane(plane) + first);
}

void ParameterStore::take_back_values() {
  const std::size_t bytes = range_.size() * sizeof(float);
  // Replacing the pointer, even with itself, orders this thread after one that has just dropped a
  // reply.
  std::shared_ptr<std::byte> own =
      values_.use_count() > 1 ? context_.buffers.allocate(bytes) : values_;
  if (own != values_) std::copy_n(values_.get(), bytes, own.get());
  values_ = std::move(own);
}

}  // namespace gradsum::ps
