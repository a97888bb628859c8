#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "ps/src/gpu/slots.h"

namespace gradsum::ps {

/// The memory for a table's rows. Each slot has a cell, in the GPU's memory up to a limit and in
/// the host's past it, and kernels reach both kinds by address. So a row is in one place only, the
/// same kernels update it in either, and the limit changes no bit.
///
/// Its streams are as for Slots.
class Cells {
 public:
  /// A cell has `floats`, a multiple of 4. It adds its GPU memory to `taken`, which all tables
  /// share. Without `bytes_max`, they together take half of what would be free without them.
  Cells(const Device& home, std::int64_t floats, std::optional<std::int64_t> bytes_max,
        std::size_t& taken);
  ~Cells();
  Cells(const Cells&) = delete;
  Cells& operator=(const Cells&) = delete;

  std::int64_t size() const { return addresses_.size(); }
  std::int64_t floats() const { return floats_; }
  /// By slot.
  float* const* addresses() const { return reinterpret_cast<float**>(addresses_.address()); }
  std::int64_t host_bytes() const { return (size() - residents_.size()) * cell_bytes(); }
  std::int64_t resident_bytes() const { return residents_.size() * cell_bytes(); }
  std::int64_t list_bytes() const;

  /// Grows to `wanted` cells, or to no fewer than `needed` if that keeps all of them on the GPU.
  /// It may count on the GPU memory of cells that it is `replacing`.
  void grow(std::int64_t needed, std::int64_t wanted, const Cells* replacing = nullptr);
  /// Adds cells on the GPU, if so many `rows` do not fit there and it has room for a good part
  /// more. Rows then come to them as they are used. Returns whether it has.
  bool widen(std::int64_t rows);
  /// Allocates its lists afresh.
  void renew();

  /// Notes that these slots are in use. Each whose cell is on the host trades it for one on the GPU
  /// that has not been used for long, if it finds one. `slots` is int32 and may have `none`s and
  /// repeats; `count` is as in gpu::Ids.
  void promote(const Tensor& slots, const Tensor& count, const SlotView& index);

 private:
  std::int64_t cell_bytes() const { return floats_ * static_cast<std::int64_t>(sizeof(float)); }
  /// How many more cells may be on the GPU.
  std::int64_t room(std::int64_t returning_bytes) const;
  void grow_on_gpu(std::int64_t count);
  void append(std::shared_ptr<std::byte> chunk, std::int64_t count, bool on_gpu);

  Device home_;
  std::int64_t floats_;
  std::optional<std::int64_t> bytes_max_;
  std::size_t& taken_;
  std::vector<std::shared_ptr<std::byte>> chunks_;
  /// By slot: its cell's address, and that cell's number if it is on the GPU.
  Tensor addresses_;
  Tensor numbers_;
  /// By the number of a cell on the GPU: its slot, and the tick of its last use.
  Tensor residents_;
  Tensor used_;
  std::uint32_t tick_ = 0;
};

}  // namespace gradsum::ps
