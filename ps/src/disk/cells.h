#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace gradsum::ps {

/// How much a row in memory is used, in one byte. Its heat counts pulls and pushes, and is halved
/// now and then. A row that was pulled is awaited until its push, or for three rounds of eviction.
class Use {
 public:
  /// Scores are below this. Those of awaited rows are in the upper half, and a vacant cell's is 0.
  static constexpr std::size_t scores = 128;

  /// That of a vacant cell.
  Use() = default;
  static Use fresh() { return Use(1); }

  Use warmer() const { return Use(bits_ + (heat() < heat_mask ? 1 : 0)); }
  Use awaited() const { return Use(bits_ | 3 * round); }
  Use served() const { return Use(heat()); }
  Use after_round(bool halve) const {
    const unsigned rounds = bits_ & ~heat_mask;
    return Use((rounds - std::min(rounds, round)) | (halve ? (heat() + 1) / 2 : heat()));
  }
  std::size_t score() const { return heat() + (bits_ >= round ? scores / 2 : 0); }

 private:
  static constexpr unsigned round = 64;
  static constexpr unsigned heat_mask = round - 1;

  explicit Use(unsigned bits) : bits_(static_cast<std::uint8_t>(bits)) {}
  unsigned heat() const { return bits_ & heat_mask; }

  std::uint8_t bits_ = 0;
};

/// One table's rows in memory, side by side, each with its slot and its use. A cell with slot 0 is
/// vacant.
class Cells {
 public:
  explicit Cells(std::size_t floats) : floats_(floats) {}

  std::size_t floats() const { return floats_; }
  std::uint32_t size() const { return size_; }
  static std::size_t cell_bytes_for(std::size_t floats) {
    return floats * sizeof(float) + sizeof(std::uint32_t) + sizeof(Use);
  }
  /// The most memory that so many cells take.
  static std::size_t bytes_for(std::size_t cells, std::size_t floats);
  /// What it takes with so many `more`. Cells that it has had stay until trim().
  std::size_t bytes_with(std::size_t more) const {
    return bytes_for(std::max<std::size_t>(touched_, size_ + more), floats_);
  }

  float* row(std::uint32_t cell) const {
    return reinterpret_cast<float*>(columns_[0].get()) + cell * floats_;
  }
  std::uint32_t* slots() const { return reinterpret_cast<std::uint32_t*>(columns_[1].get()); }
  Use* uses() const { return reinterpret_cast<Use*>(columns_[2].get()); }

  bool has_room(std::size_t more) const { return size_ + more <= capacity_; }
  /// Moves the cells, unless it has room. Throws Error if there is no memory.
  void reserve(std::size_t more);
  /// A vacant one, which was reserved.
  std::uint32_t add();
  void fill(std::uint32_t cell, std::uint32_t slot, Use use) const {
    slots()[cell] = slot;
    uses()[cell] = use;
  }
  void vacate(std::uint32_t cell) const { fill(cell, 0, {}); }
  /// Fills the vacant cells with the last ones, and tells `moved` each one's slot and new cell.
  template <class Moved>
  void compact(const Moved& moved) {
    for (std::uint32_t cell = 0;; ++cell) {
      while (size_ > 0 && slots()[size_ - 1] == 0) --size_;
      while (cell < size_ && slots()[cell] != 0) ++cell;
      if (cell >= size_) return;
      --size_;
      std::copy_n(row(size_), floats_, row(cell));
      fill(cell, slots()[size_], uses()[size_]);
      moved(slots()[cell], cell);
    }
  }
  bool can_trim(std::size_t more) const { return touched_ > size_ + more; }
  /// Gives back the memory beyond so many `more` cells. It may move them.
  void trim(std::size_t more);

 private:
  static std::array<std::size_t, 3> item_bytes(std::size_t floats) {
    return {floats * sizeof(float), sizeof(std::uint32_t), sizeof(Use)};
  }
  void move_to(std::size_t capacity);

  std::size_t floats_;
  /// The rows, the slots and the uses.
  std::array<std::shared_ptr<std::byte>, 3> columns_;
  std::uint32_t size_ = 0;
  /// The most cells since the last trim.
  std::size_t touched_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace gradsum::ps
