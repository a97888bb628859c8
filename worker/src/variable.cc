#include "worker/src/variable.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/src/dtypes.h"
#include "core/src/fail.h"
#include "core/src/layout.h"
#include "kernels/src/update_rule.h"
#include "ps/src/checkpoint/manifest.h"
#include "ps/src/protocol/narrow.h"
#include "worker/src/job.h"
#include "worker/src/replicated_parameter.h"

namespace gradsum::detail {

namespace {

void require_same_state(const ps::Declaration& declared, const ps::Declaration& saved) {
  if (have_same_state(ps::optimizer_of(declared), ps::optimizer_of(saved))) return;
  fail(
      "the checkpoint has {}, which differs in kind of optimizer from {}; to keep only its values, "
      "declare it first and load with fresh_optimizers",
      ps::describe(saved), ps::describe(declared));
}

std::string place_of(const TableOptions& table) {
  if (!table.device.is_cuda()) return "the host";
  const std::string gpu = fmt::format("cuda:{}", table.device.index());
  return table.device_bytes_max
             ? fmt::format("{} with device_bytes_max={}", gpu, *table.device_bytes_max)
             : gpu;
}

void require_same_place(const TableOptions& table, const TableOptions& known) {
  if (place_of(table) == place_of(known)) return;
  fail("declare: {} already exists on {}, and not on {}", ps::title_of(table), place_of(known),
       place_of(table));
}

}  // namespace

Variable::Variable(ps::Declaration declaration, std::uint32_t number, std::weak_ptr<Job> job)
    : declaration_(std::move(declaration)),
      declared_(declaration_),
      number_(number),
      job_(std::move(job)),
      push_title_("push to " + ps::title_of(declaration_)),
      pull_title_("pull from " + ps::title_of(declaration_)),
      tally_{name()} {}

std::shared_ptr<Job> Variable::job() const {
  std::shared_ptr<Job> job = job_.lock();
  if (!job || job->left()) {
    throw Error(ps::title_of(declaration_) + ": its job has ended", Error::Kind::job_failed);
  }
  return job;
}

void Variable::require_loadable(const ps::Declaration& saved) const {
  ps::restored(declaration_, saved);
  if (!any_optimizer_) require_same_state(declaration_, saved);
}

void Variable::redeclare(const ps::Declaration& declaration) {
  const std::string description = ps::describe(declaration);
  if (description != ps::describe(declared_) && description != ps::describe(declaration_)) {
    if (!inherited_) fail("declare: {} already exists as {}", description, ps::describe(declared_));
    ps::validate(declaration);
    if (!any_optimizer_) require_same_state(declaration, declared_);
    if (ps::describe(ps::restored(declaration, declared_)) != ps::describe(declared_)) {
      fail("declare: {} was loaded as {}; to change its options, declare it before loading",
           description, ps::describe(declared_));
    }
  }
  const auto* table = std::get_if<TableOptions>(&declaration);
  if (!inherited_) {
    if (table != nullptr) require_same_place(*table, std::get<TableOptions>(declared_));
    return;
  }
  if (table != nullptr && table->device.is_cuda()) {
    job()->move_to_gpu(number_, *table);
    move_to_gpu();
  }
  if (ReplicatedParameter* copy = replica()) {
    const Device& device = std::get<ParameterOptions>(declaration).device;
    copy->storage = copy->storage.to(device);
    copy->options.device = device;
  }
  declaration_ = ps::restored(declaration, declaration_);
  declared_ = declaration;
  inherited_ = false;
}

void Variable::set_lr(double lr) {
  const std::uint64_t step = job()->steps();
  Optimizer& optimizer = ps::optimizer_of(declaration_);
  optimizer = ps::with_lr(optimizer, lr, "set_lr of " + ps::title_of(declaration_));
  lr_ = lr;
  lr_step_ = step;
}

void Variable::set_optimizer(const Optimizer& optimizer) {
  lr_step_ = job()->steps();
  ps::optimizer_of(declaration_) = optimizer;
  has_new_optimizer_ = true;
}

void Variable::redefined(ps::Declaration declaration) {
  lr_step_ = job()->steps();
  declaration_ = std::move(declaration);
  has_new_optimizer_ = false;
}

void Variable::adopt_lr(double lr) {
  std::visit([&](auto& rule) { rule.lr = lr; }, ps::optimizer_of(declaration_));
}

void Variable::note_lr(double lr, std::uint64_t step) {
  if (step >= lr_step_ && replica() == nullptr) adopt_lr(lr);
}

void Variable::follow_replica() {
  if (replica() != nullptr) adopt_lr(ps::lr_of(replica()->options.optimizer));
}

void Variable::restart(const ps::Declaration& saved) {
  declaration_ = ps::restored(declaration_, saved);
  lr_.reset();
  lr_step_ = 0;
  has_new_optimizer_ = false;
  discard_gradient();
}

void Variable::end_step(Job& job, ps::Updates& updates) {
  if (changed()) {
    if (replica() != nullptr) {
      replica()->lr = lr_;
    } else {
      ps::Update update = {.table = number_, .pushed = pushed(), .lr = lr_};
      if (std::exchange(has_new_optimizer_, false))
        update.optimizer = ps::optimizer_of(declaration_);
      updates.assign(static_cast<std::size_t>(job.shards()), update);
    }
    lr_.reset();
    if (pushed()) take_gradient(job, updates);
  }
  pass_step(job, updates);
  narrow_updates(updates, ps::wire_of(declaration_), job.outgoing());
}

float Variable::gradient_limit() const {
  return std::min(ps::overflow_limit(ps::wire_of(declaration_)),
                  gradsum::gradient_limit(ps::optimizer_of(declaration_)));
}

std::string Variable::why_too_large(float gradient) const {
  const DType wire = ps::wire_of(declaration_);
  if (std::abs(gradient) < ps::overflow_limit(wire)) {
    return "whose square would make the optimizer's state infinite; clip the gradients";
  }
  return fmt::format("which overflows the wire's {}", to_string(wire));
}

Tensor Variable::checked(const FloatView& given, const Shape& shape, const std::string& title,
                         const char* noun) const {
  const Tensor& values = given.tensor_;
  if (given.flat_) {
    if (values.size() == shape.elements()) return values.reshape(shape);
    fail("{}: expected {} {} values, for shape {}, got {}", title, shape.elements(), noun,
         to_string(shape), values.size());
  }
  require_defined(values, title, noun);
  if (values.shape() != shape || !is_real_float(values.dtype())) {
    fail("{}: expected a float {} of shape {}, got {} of shape {}", title, noun, to_string(shape),
         to_string(values.dtype()), to_string(values.shape()));
  }
  if (values.dtype() == DType::float32 && values.is_contiguous()) return values;
  Tensor packed = job()->allocate(shape, DType::float32, values.device());
  packed.copy_from(values);
  return packed;
}

void narrow_updates(std::span<ps::Update> updates, DType wire, const BufferPool& buffers) {
  if (wire == DType::float32) return;
  for (ps::Update& update : updates) {
    update.narrow = ps::narrow(std::exchange(update.gradients, {}).span(), wire, buffers);
  }
}

ps::Array<float> share(const Tensor& tensor) {
  return {make_recycled<Tensor>(tensor),
          {tensor.data<const float>(), static_cast<std::size_t>(tensor.size())}};
}

Tensor view(const ps::Array<float>& values, const Shape& shape) {
  return Tensor::borrow(values.data(), shape, DType::float32,
                        {.owner = std::const_pointer_cast<void>(values.owner())});
}

}  // namespace gradsum::detail
