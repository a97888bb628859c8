#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "ps/src/protocol/reader_messages.h"
#include "ps/src/storage/stash.h"
#include "ps/src/tables/catalog.h"

namespace gradsum::ps {

/// Takes the answers for one reader's connection, and never waits.
using Respond = std::function<void(Finding)>;

/// Answers the readers of some tables. It holds them weakly, and nothing ever waits for one.
class Readers {
 public:
  /// The tables, as they are during one call.
  struct Subject {
    const Catalog& catalog;
    /// Nothing while they hold only a part of some change.
    std::optional<Moment> moment{};
    bool ended = false;
    std::function<Description()> describe{};
    /// Whether the shard had failed before this read, so that no replica will take over.
    bool has_failed = false;
  };

  /// Both outlive it. Scans borrow from `budget`.
  Readers(const ShardOptions& options, MemoryBudget& budget) : options_(options), budget_(budget) {}

  bool empty() const { return visits_.empty(); }
  void ask(const std::shared_ptr<Respond>& reader, Query query, const Subject& subject);
  /// After a change: answers those that have waited for it, and forgets those that have gone.
  void review(const Subject& subject);

 private:
  struct OpenScan {
    OpenScan(MemoryBudget& budget, const SpillOptions& spill, const Catalog::Entry& table);

    Stash stash;
    std::unique_ptr<Snapshot> rows;
    std::size_t width;
    std::uint64_t place = 0;
  };
  struct Visit {
    std::weak_ptr<Respond> reader;
    std::optional<Query> waiting{};
    std::unique_ptr<OpenScan> scan{};
  };

  Finding answer(const Query& query, const Subject& subject, Visit& visit) const;
  Slice read(const Read& request, const Catalog& catalog, std::size_t& floats) const;
  RowBlock next_rows(std::size_t count, Visit& visit) const;

  const ShardOptions& options_;
  MemoryBudget& budget_;
  /// Only those with a query that waits, or a scan.
  std::list<Visit> visits_;
};

}  // namespace gradsum::ps
