#include "ps/src/replication/feed.h"

#include <utility>

#include "core/src/fail.h"

namespace gradsum::ps {
namespace {

/// A step's records queue behind them.
constexpr std::size_t slices_max = 2;

}  // namespace

Feed::Feed(std::uint64_t epoch, bool backed, std::size_t slice_bytes)
    : epoch_(epoch), slice_bytes_(slice_bytes), backed_(backed) {}

std::vector<int> Feed::leaders() const { return {leaders_.begin(), leaders_.end()}; }

void Feed::add(Record::Content content, int leader) {
  ++index_;
  if (!backed_ && !linked_) {
    committed_ = index_;
    return;
  }
  leaders_.push_back(leader);
  unsent_.push_back({epoch_, index_, std::move(content)});
}

void Feed::append(Entry entry, int leader) { add(std::move(entry), leader); }

void Feed::link(StateMachine& machine) {
  linked_ = true;
  if (!backed_) restart(machine);
}

void Feed::unlink() {
  linked_ = false;
  committed_ = index_;
  leaders_.clear();
  unsent_.clear();
  begun_at_.reset();
  catch_up_.reset();
  slices_.clear();
}

void Feed::restart(StateMachine& machine) {
  if (!backed_ && !linked_) return;
  const int leader = machine.shard().coordinator().leader();
  add(Begin{}, leader);
  begun_at_ = index_;
  for (Record::Content& content : machine.describe()) add(std::move(content), leader);
  catch_up_.emplace();
}

void Feed::acknowledge(std::uint64_t index) {
  if (index > index_) fail("replica: record {} was acknowledged but never sent", index);
  for (; committed_ < index; ++committed_) leaders_.pop_front();
  while (!slices_.empty() && slices_.front() <= index) slices_.pop_front();
  if (begun_at_ && index >= *begun_at_) {
    begun_at_.reset();
    backed_ = false;
  }
}

void Feed::fill(StateMachine& machine) {
  Shard& shard = machine.shard();
  while (catch_up_ && !begun_at_ && !shard.restoring() && slices_.size() < slices_max) {
    if (std::optional<Slice> slice = catch_up_->next(shard.catalog(), slice_bytes_)) {
      add(std::move(*slice), shard.coordinator().leader());
      slices_.push_back(index_);
    } else {
      add(Whole{}, shard.coordinator().leader());
      whole_at_ = index_;
      backed_ = true;
      catch_up_.reset();
    }
  }
}

std::vector<Record> Feed::take_records() {
  return linked_ ? std::exchange(unsent_, {}) : std::vector<Record>();
}

}  // namespace gradsum::ps
