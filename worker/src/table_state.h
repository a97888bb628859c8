#pragma once

#include <gradsum/worker/table.h>

#include <memory>
#include <string>
#include <vector>

#include "worker/src/open_batches.h"
#include "worker/src/step_gradient.h"
#include "worker/src/variable.h"

namespace gradsum::detail {

class GpuTable;
struct GradientTerms;

/// A gradient row for each distinct id of a lookup.
using RowGradient = StepGradient::Push;

/// A worker's side of a table.
class TableState final : public Variable {
 public:
  using LookupPointer = std::shared_ptr<LookupState>;

  TableState(const TableOptions& options, std::uint32_t number, std::weak_ptr<Job> job);
  ~TableState() override;

  static const std::shared_ptr<TableState>& of(const Table& table) { return table.state_; }

  const TableOptions& options() const { return std::get<TableOptions>(declaration()); }
  RowSource source() const { return {number(), width_, options().wire}; }
  bool pushed() const override;
  GpuTable* on_gpu() const override { return gpu_.get(); }

  Lookup keep(const IdView& ids) const;
  Lookup prefetch(const IdView& ids);
  OpenBatches& batches() { return batches_; }
  /// Throws Error, starting with `title`, if the table has no such rows. For a table on a GPU the
  /// lookup is on that GPU, and ids that were there already are not checked yet.
  LookupPointer look_up(const IdView& ids, const std::string& title,
                        const Grouping::Progress& progress = {}) const;
  /// The same for a pull, which it counts.
  LookupPointer begin_pull(const IdView& ids, const Grouping::Progress& progress = {});
  /// As OpenBatches::plan, which it counts.
  DistinctRows plan(Job& job, const RowSource& from, const LookupPointer& lookup);
  /// Null unless the table has a cache.
  std::shared_ptr<FutureState> pull_cached(Job& job, const LookupPointer& lookup);
  struct Pulled {
    LookupPointer lookup;
    std::shared_ptr<FutureState> rows;
  };
  Pulled pull(const IdView& ids);
  std::shared_ptr<FutureState> pull_stored(const IdView& ids);
  std::vector<std::int64_t> stored_ids() const;
  void erase(const IdView& given);

  /// The sums of each id's `gradients`, whether or not they are finite. They are where the table
  /// is. A lookup on a GPU may have a `padding`, an id that gets none.
  RowGradient sum(const LookupPointer& lookup, const FloatView& gradients,
                  std::optional<std::int64_t> padding = {}) const;
  /// The same for a lookup on a GPU, with any terms.
  RowGradient sum_on_gpu(const LookupPointer& lookup, const GradientTerms& terms) const;
  /// Throws Error if the step's total would not be finite, or too large for the optimizer.
  void require_in_range(const RowGradient& gradient);
  /// Throws Error if `gradient` cannot be pushed. Otherwise the shards keep room for it.
  void prepare_push(const RowGradient& gradient);
  /// After prepare_push.
  void finish_push(RowGradient gradient);
  void push(const IdView& given, const FloatView& gradients);
  void push_slices(const IndexedSlices& slices);
  void push_dense(const Tensor& dense);
  /// Makes the step's gradient of a table on a GPU travel as that of any other.
  void send_through_host(Job& job, const GpuGradient& gradient);
  // These throw the Errors for a bad gradient.
  [[noreturn]] void fail_not_finite(float value, std::int64_t id) const;
  [[noreturn]] void fail_too_large(std::int64_t id, float total) const;

  /// `with_state` is for rows as read_stored gives them.
  void assign(const IdView& given, const FloatView& values, bool with_state);

  struct Stored {
    /// For each id, its exact values followed by its optimizer state.
    Tensor rows;
    std::int64_t optimizer_steps;
  };
  /// After this worker's steps are applied. `ids` is contiguous int64 on the host.
  Stored read_stored(const Tensor& ids);
  /// See ps::Redefine. If a shard refuses, it throws Error and none has changed. One worker `sends`
  /// it while the others make no call; each of those only notes it.
  void redefine(const ps::Redefine& change, bool sends);

  ps::Updates empty_cache(const Job& job) override;
  void send_cache(Job& job) override;

 private:
  struct Cache;

  /// Values and optimizer state.
  std::size_t stored_width() const;
  /// `ids` is contiguous int64, on any device.
  LookupPointer look_up_on_gpu(const Tensor& ids, const Device& origin,
                               const std::string& title) const;
  /// A float32 row for each id, where the lookup is.
  Tensor checked_rows(const LookupState& lookup, const FloatView& gradients) const;
  void push_from_gpu(const LookupPointer& lookup, const FloatView& gradients);
  /// Lets shards that would be idle meanwhile prepare for a large gradient that is about to be
  /// summed.
  void announce_push(const Job& job, const LookupPointer& lookup) const;
  /// The result is that of cpu::sum_groups.
  bool sum_into(RowGradient& gradient, const Tensor& rows) const;
  /// Throws Error if a shard has no room for the rows that these ids would make.
  void reserve_rows(Job& job, const LookupPointer& lookup) const;

  /// Gives each shard's update its rows, without the ids if that shard keeps them.
  void deal_gradient(const Job& job, std::span<ps::Update> updates);
  /// Lets a large first push travel while the worker sums its other tables' gradients.
  void send_early(Job& job);
  void take_gradient(const Job& job, ps::Updates& updates) override;
  void discard_gradient() override;
  void move_to_gpu() override;
  void pass_step(Job& job, ps::Updates& updates) override;

  std::size_t width_;
  OpenBatches batches_;
  StepGradient gradient_;
  /// Whether the shards have the step's first push already.
  bool sent_early_ = false;
  /// Whether the last step had a second push, which would make that a waste.
  bool pushes_again_ = false;
  std::unique_ptr<Cache> cache_;
  std::unique_ptr<GpuTable> gpu_;
};

}  // namespace gradsum::detail
