#include <gradsum/worker/table.h>

#include <utility>

#include "worker/src/scan.h"
#include "worker/src/table_state.h"

namespace gradsum {

Table::Table(std::shared_ptr<detail::Variable> state)
    : state_(std::static_pointer_cast<detail::TableState>(std::move(state))) {}

const TableOptions& Table::options() const { return state_->options(); }

Lookup Table::lookup(const IdView& ids) const { return state_->keep(ids); }
Lookup Table::prefetch(const IdView& ids) const { return state_->prefetch(ids); }

Tensor Table::pull(const IdView& ids) const { return pull_async(ids).get(); }
Future Table::pull_async(const IdView& ids) const { return Future(state_->pull(ids).rows); }

Tensor Table::pull_stored(const IdView& ids) const {
  return Future(state_->pull_stored(ids)).get();
}
std::vector<std::int64_t> Table::stored_ids() const { return state_->stored_ids(); }
Scan Table::scan(const ScanOptions& options) const {
  return Scan(detail::ShardWalk(state_, options));
}

void Table::push(const IdView& ids, const FloatView& gradients) const {
  state_->push(ids, gradients);
}
void Table::push(const IndexedSlices& gradients) const { state_->push_slices(gradients); }
void Table::push(const Tensor& dense) const { state_->push_dense(dense); }

void Table::assign(const IdView& ids, const FloatView& rows) const {
  state_->assign(ids, rows, false);
}

void Table::erase(const IdView& ids) const { state_->erase(ids); }

void Table::set_lr(double lr) const { state_->set_lr(lr); }

}  // namespace gradsum
