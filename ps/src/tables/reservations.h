#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include <string_view>
#include "ps/src/protocol/message.h"
#include "ps/src/storage/row_storage.h"

namespace gradsum::ps {

/// The ids that workers have announced and not yet had applied. They are kept, and not just their
/// bytes, since pushes overlap and a row that is there now may be evicted before its step.
class Reservations {
 public:
  using TableOf = std::function<const RowStorage&(std::uint32_t)>;

  bool empty() const { return tables_.empty(); }
  /// How many ids are held for `table`, with repeats.
  std::size_t ids_of(std::uint32_t table) const {
    return tables_.contains(table) ? tables_.at(table).ids : 0;
  }
  void add(int worker, const Reserve& request);
  /// Takes back the last one added for `table`.
  void undo(std::uint32_t table);
  /// Those of `worker` for the steps before `step`.
  void release(int worker, std::uint64_t step);
  void release_ticket(int worker, std::uint64_t ticket);
  void release_table(std::uint32_t table) { tables_.erase(table); }

  /// By how much the tables can grow through all of them. It may overstate what is at most `room`.
  std::size_t growth(std::size_t room, const TableOf& table_of);
  /// Has `rows` set room aside for those of `table`. Throws Error, starting with `operation`, if
  /// the disk is full.
  void hold_disk(std::uint32_t table, RowStorage& rows, std::string_view operation) const;
  /// To be called when a table has changed.
  void forget_growth();

 private:
  struct Held {
    int worker;
    std::uint64_t step;
    std::uint64_t ticket;
    std::vector<std::int64_t> ids;
  };
  struct Table {
    std::vector<std::int64_t> distinct_ids() const;

    std::vector<Held> held;
    /// In all of them, with repeats.
    std::size_t ids = 0;
    /// Exact, if it is known.
    std::optional<std::size_t> growth;
  };

  template <class Matches>
  void release_if(const Matches& matches);

  std::map<std::uint32_t, Table> tables_;
};

}  // namespace gradsum::ps
