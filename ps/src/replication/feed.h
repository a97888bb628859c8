#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "ps/src/replication/state_machine.h"
#include "ps/src/tables/catch_up.h"

namespace gradsum::ps {

/// A primary's stream of records to the other replica. It knows how far that has got, and so which
/// answers may leave, and whether the other could be elected.
class Feed {
 public:
  /// `backed` if the other replica starts out as a backup, as it does when the job begins.
  Feed(std::uint64_t epoch, bool backed, std::size_t slice_bytes);

  /// The latest record. An answer that rests on it may leave once committed() has reached it.
  std::uint64_t index() const { return index_; }
  std::uint64_t committed() const { return committed_; }
  /// Whether the other replica may be a backup, so that going on without it takes an election.
  bool backed() const { return backed_; }
  /// Whether it has said that it is one.
  bool whole() const { return backed_ && !begun_at_ && committed_ >= whole_at_; }
  bool linked() const { return linked_; }
  /// The workers whose votes the other replica could be asking for, after any of the records that
  /// it has not acknowledged.
  std::vector<int> leaders() const;

  /// `leader` is the shard's, before the entry.
  void append(Entry entry, int leader);
  /// The link has come up. A replica that is no backup gets a copy of `machine`.
  void link(StateMachine& machine);
  /// The link has ended, and the other replica is no backup.
  void unlink();
  /// The tables were replaced, so the other replica starts again.
  void restart(StateMachine& machine);
  void acknowledge(std::uint64_t index);
  /// Adds slices, as long as few are on their way.
  void fill(StateMachine& machine);

  /// What to send now.
  std::vector<Record> take_records();

 private:
  void add(Record::Content content, int leader);

  std::uint64_t epoch_;
  std::size_t slice_bytes_;
  bool backed_;
  bool linked_ = false;
  std::uint64_t index_ = 0;
  std::uint64_t committed_ = 0;
  /// For each record after committed_, the leader before it.
  std::deque<int> leaders_;
  std::vector<Record> unsent_;
  /// A Begin that is not acknowledged yet, and the latest Whole.
  std::optional<std::uint64_t> begun_at_;
  std::uint64_t whole_at_ = 0;
  std::optional<CatchUp> catch_up_;
  /// The indices of the slices that are on their way.
  std::deque<std::uint64_t> slices_;
};

}  // namespace gradsum::ps
