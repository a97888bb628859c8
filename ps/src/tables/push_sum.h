#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/src/numbering.h"
#include "ps/src/protocol/message.h"
#include "ps/src/storage/row_storage.h"

namespace gradsum::ps {

/// One step's pushes to a table or parameter.
struct Pushes {
  /// In rank order.
  std::span<const Update* const> updates;
  /// What their sum is divided by.
  int divisor = 1;
  /// For an error's message.
  const std::string& title;
};

/// Adds up a table's pushes in rank order, so that their order of arrival changes no bit. A row
/// that one worker pushed is not copied: the sum points to it.
///
/// index() and add() do the work on a push before its step is complete. They only save time, since
/// total() starts again if the step turns out to have other pushes.
class PushSum {
 public:
  /// `context` outlives it.
  PushSum(const TableOptions& table, const StorageContext& context);

  /// Finds out which of its ids the other pushes have too. They may come in any order.
  void index(const Update& push);
  /// For the next push in rank order. `layout` is the table's.
  void add(const Update& push, const std::shared_ptr<const void>& layout);
  /// It lasts until clear(). Throws Error if it does not fit float32.
  RowGradients total(const Pushes& pushes, const std::shared_ptr<const void>& layout);
  /// Lets go of the pushes.
  void clear();

 private:
  /// A push's ids, and their numbers in `numbering_`.
  struct Indexed {
    Array<std::int64_t> ids;
    std::shared_ptr<std::byte> numbers;
  };
  struct Term {
    Update push;
    /// In float32.
    Array<float> gradients;
    Indexed indexed;
    /// The sums that began with it.
    std::shared_ptr<std::byte> sums{};
  };
  /// A row of a push whose id is in the sum already.
  struct Repeat {
    std::uint32_t row;
    std::uint32_t place;
  };

  const Indexed& indexed(const Update& push);
  /// Gives the term's new ids their places, and lists the others in `repeats_`.
  void place(const Term& term);
  void add_repeats(Term& term);
  void add_counts(const Term& term);
  /// Divides the sum into memory of its own, and takes the terms of an overflow again in doubles.
  const float* mend_overflow(const Pushes& pushes);

  const StorageContext* context_;
  std::size_t width_;
  DType wire_;
  bool counts_pushes_;

  Numbering numbering_;
  /// The room that this step's numbering has needed. The next one begins with as much.
  std::size_t room_ = 0;
  /// By the address of the ids.
  RecycledMap<const std::int64_t*, Indexed> indexed_;
  std::vector<Term> terms_;
  /// By number: the id's place in the sum plus 1, or 0.
  ScatteredVector<std::uint32_t> places_;
  std::shared_ptr<const void> layout_;
  bool finite_ = true;

  // By place, up to `size_`.
  std::size_t size_ = 0;
  ScatteredVector<std::int64_t> ids_;
  ScatteredVector<const float*> rows_;
  /// Whether the row is a sum, and not a worker's own.
  std::vector<std::uint8_t> is_sum_;
  ScatteredVector<std::uint32_t> slots_;
  std::vector<std::uint16_t> counts_;

  std::vector<Repeat> repeats_;
  std::vector<cpu::RowAddition> additions_;
  std::shared_ptr<std::byte> mended_;
};

/// The same for `count` elements of a parameter.
Array<float> sum_elements(const Pushes& pushes, std::size_t count, DType wire,
                          const StorageContext& context);

}  // namespace gradsum::ps
