#pragma once

#include <gradsum/core/tensor.h>
#include <gradsum/worker/counters.h>
#include <gradsum/worker/views.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/src/memory.h"
#include "ps/src/protocol/message.h"

namespace gradsum::detail {

class GpuTable;
class Job;
struct ReplicatedParameter;

/// A worker's side of a table or parameter. Pushes are summed here and leave with the step, so a
/// step is one message for each shard, and memory follows the distinct rows, not the pushes.
class Variable {
 public:
  Variable(ps::Declaration declaration, std::uint32_t number, std::weak_ptr<Job> job);
  virtual ~Variable() = default;

  /// As it is in force: with the optimizer, init and seed of a load, and the latest rate.
  const ps::Declaration& declaration() const { return declaration_; }
  const std::string& name() const { return ps::name_of(declaration_); }
  std::uint32_t number() const { return number_; }
  TableCounters& tally() { return tally_; }
  const TableCounters& tally() const { return tally_; }
  /// Throws Error if the job has ended.
  std::shared_ptr<Job> job() const;

  /// Its pushes have to reserve their rows.
  void set_limited() { limited_ = true; }
  /// It came with a checkpoint, and waits for the caller's declaration.
  void set_inherited() { inherited_ = true; }
  bool inherited() const { return inherited_; }
  /// Its owner chooses the optimizer as it goes, so a load may bring one of any kind.
  void allow_any_optimizer() { any_optimizer_ = true; }
  /// Throws Error unless `saved` can be loaded into it.
  void require_loadable(const ps::Declaration& saved) const;
  /// A later declaration of the same name. Throws Error unless it is the same; the first for an
  /// inherited variable only has to fit, and is collective if it moves a table to a GPU.
  void redeclare(const ps::Declaration& declaration);

  void set_lr(double lr);
  /// As set_lr, for all settings. The shards refuse one that needs another state.
  void set_optimizer(const Optimizer& optimizer);
  /// The rate that the current step will set.
  std::optional<double> lr() const { return lr_; }
  /// The shards have applied step number `step`, and then had this rate. Any worker may have set
  /// it.
  void note_lr(double lr, std::uint64_t step);
  /// The same for a replicated parameter, after a step.
  void follow_replica();
  /// After `saved` has been loaded into it. What was pushed or set since the last step is
  /// discarded.
  void restart(const ps::Declaration& saved);
  virtual bool pushed() const = 0;
  bool changed() const { return pushed() || lr_ || has_new_optimizer_; }
  /// Null if it is on the servers.
  virtual ReplicatedParameter* replica() { return nullptr; }
  /// Null unless it is a table on a GPU.
  virtual GpuTable* on_gpu() const { return nullptr; }
  /// Fills `updates`, which is empty, with this step's for each shard, unless it has nothing to
  /// say. A replica is handed its own.
  void end_step(Job& job, ps::Updates& updates);
  /// Forgets the cached rows, and returns the gradients that the cache holds back: an update for
  /// each shard, or none.
  virtual ps::Updates empty_cache(const Job& /*job*/) { return {}; }
  /// Sends those gradients without waiting for other workers.
  virtual void send_cache(Job& /*job*/) {}

  /// For messages: `push to table "items"`.
  const std::string& push_title() const { return push_title_; }
  const std::string& pull_title() const { return pull_title_; }
  /// The least magnitude of a step's gradient that the wire or the optimizer cannot take.
  float gradient_limit() const;

 protected:
  /// After the shards have been given `declaration` in place of this one.
  void redefined(ps::Declaration declaration);
  bool limited() const { return limited_; }
  /// The end of a sentence about a gradient that is not below that limit.
  std::string why_too_large(float gradient) const;

  /// As a contiguous float32 tensor on its device. Throws Error unless it fits `shape`.
  Tensor checked_gradient(const FloatView& given, const Shape& shape) const {
    return checked(given, shape, push_title_, "gradient");
  }
  /// The same for any values, which messages call a `noun` after the `title`.
  Tensor checked(const FloatView& given, const Shape& shape, const std::string& title,
                 const char* noun) const;

 private:
  /// Moves the step's gradient into `updates`, or into the replica.
  virtual void take_gradient(const Job& job, ps::Updates& updates) = 0;
  virtual void discard_gradient() = 0;
  /// After the shards have moved an inherited table there.
  virtual void move_to_gpu() {}
  /// Comes in every step. A cache may change the step's `updates`, which may be none.
  virtual void pass_step(Job& /*job*/, ps::Updates& /*updates*/) {}

  void adopt_lr(double lr);

  ps::Declaration declaration_;
  /// As the caller or the checkpoint has declared it.
  ps::Declaration declared_;
  std::uint32_t number_;
  std::weak_ptr<Job> job_;
  std::string push_title_;
  std::string pull_title_;
  std::optional<double> lr_;
  /// The step in which this worker last set the rate.
  std::uint64_t lr_step_ = 0;
  bool has_new_optimizer_ = false;
  bool any_optimizer_ = false;
  bool inherited_ = false;
  bool limited_ = false;
  TableCounters tally_;
};

std::shared_ptr<Variable> make_variable(const TableOptions& options, std::uint32_t number,
                                        std::weak_ptr<Job> job);
std::shared_ptr<Variable> make_variable(const ParameterOptions& options, std::uint32_t number,
                                        std::weak_ptr<Job> job);

/// What a trip over the wire leaves of them, in float32.
inline Tensor as_on_wire(const Tensor& values, DType wire) {
  return values.astype(wire).astype(DType::float32);
}

/// Replaces float32 gradients by those that `wire` carries.
void narrow_updates(std::span<ps::Update> updates, DType wire, const BufferPool& buffers);

/// The elements of a contiguous float32 tensor, kept alive.
ps::Array<float> share(const Tensor& tensor);
/// The reverse. It is writable, for a caller that is the last to use `values`.
Tensor view(const ps::Array<float>& values, const Shape& shape);

}  // namespace gradsum::detail
