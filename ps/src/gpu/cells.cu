#include "ps/src/gpu/cells.h"

#include <algorithm>
#include <utility>

#include <gradsum/core/error.h>
#include "core/src/gpu/launch_rows.h"
#include "core/src/gpu/memory.h"
#include "core/src/layout.h"
#include "kernels/src/gpu/elements.h"

namespace gradsum::ps {
namespace {

using gpu::pointer_to;

/// In place of a cell's number.
constexpr std::int32_t on_host = -1;
constexpr std::int32_t moving = -2;

struct CellView {
  /// The cell that has gone unused for longest among a few, which it marks as used. Other threads
  /// do the same, so it may have to try again, and may find none.
  GRADSUM_HD std::int32_t claim(std::int32_t slot) const {
    constexpr int attempts = 4;
    constexpr int candidates = 8;
    for (std::uint64_t attempt = 0; attempt < attempts; ++attempt) {
      const std::uint64_t seed = mix(std::uint64_t{tick} << 32 | static_cast<std::uint32_t>(slot));
      std::uint64_t cell = scale_hash(mix(seed + attempt), cells);
      std::uint64_t oldest = 0;
      std::uint32_t age = 0;
      for (int i = 0; i < candidates; ++i, cell = cell + 1 == cells ? 0 : cell + 1) {
        const std::uint32_t own = tick - static_cast<std::uint32_t>(used[cell]);
        if (own > age) oldest = cell;
        if (own > age) age = own;
      }
      const auto last = static_cast<std::int32_t>(tick - age);
      if (age > 0 &&
          gpu::compare_exchange(used + oldest, last, static_cast<std::int32_t>(tick)) == last)
        return static_cast<std::int32_t>(oldest);
    }
    return on_host;
  }

  float** addresses;
  std::int32_t* numbers;
  std::int32_t* residents;
  std::int32_t* used;
  std::uint64_t cells;
  std::uint32_t tick;
};

/// Gives the slots from `first_slot` on the cells of a chunk, numbered from `first_number` unless
/// that is on_host.
void lay_out(const Device& stream, const CellView& cells, float* chunk, std::int64_t floats,
             std::int64_t first_slot, std::int64_t first_number, std::int64_t count) {
  gpu::launch(stream, count, [=] GRADSUM_KERNEL(std::int64_t i) {
    const std::int64_t number = first_number == on_host ? on_host : first_number + i;
    cells.addresses[first_slot + i] = chunk + i * floats;
    cells.numbers[first_slot + i] = static_cast<std::int32_t>(number);
    if (number != on_host) cells.residents[number] = static_cast<std::int32_t>(first_slot + i);
  });
}

}  // namespace

Cells::Cells(const Device& home, std::int64_t floats, std::optional<std::int64_t> bytes_max,
             std::size_t& taken)
    : home_(home),
      floats_(floats),
      bytes_max_(bytes_max),
      taken_(taken),
      addresses_(Tensor::empty({0}, DType::int64, home)),
      numbers_(Tensor::empty({0}, DType::int32, home)),
      residents_(numbers_),
      used_(numbers_) {}

Cells::~Cells() {
  taken_ -= static_cast<std::size_t>(resident_bytes());
  if (chunks_.empty()) return;
  chunks_.clear();
  // PyTorch may need that memory, and cannot take it from gradsum's pool.
  try {
    home_.synchronize();
    gpu::runtime().release_idle(home_.index());
  } catch (const Error&) {
    // CUDA has shut down, or has failed for good and tells the next call so.
  }
}

std::int64_t Cells::list_bytes() const {
  return static_cast<std::int64_t>(size_bytes(addresses_) + size_bytes(numbers_) +
                                   size_bytes(residents_) + size_bytes(used_));
}

std::int64_t Cells::room(std::int64_t returning_bytes) const {
  if (bytes_max_) return (*bytes_max_ - resident_bytes()) / cell_bytes();
  const auto taken = static_cast<std::int64_t>(taken_);
  const std::int64_t all =
      static_cast<std::int64_t>(gpu::runtime().free_bytes(home_.index())) + taken;
  // A table that fills the tables' half first must not push a small one off the GPU.
  const std::int64_t bytes =
      std::max(all / 2 - (taken - returning_bytes), all / 128 - resident_bytes());
  return std::max<std::int64_t>(bytes, 0) / cell_bytes();
}

void Cells::append(std::shared_ptr<std::byte> chunk, std::int64_t count, bool on_gpu) {
  const std::int64_t first_slot = size();
  const std::int64_t first_number = on_gpu ? residents_.size() : on_host;
  for (Tensor* each : {&addresses_, &numbers_}) *each = lengthened(*each, first_slot + count);
  if (on_gpu) {
    for (Tensor* each : {&residents_, &used_}) *each = lengthened(*each, first_number + count);
    taken_ += static_cast<std::size_t>(count * cell_bytes());
  }
  const CellView cells = {pointer_to<float*>(addresses_),
                          pointer_to<std::int32_t>(numbers_),
                          pointer_to<std::int32_t>(residents_),
                          nullptr,
                          0,
                          0};
  lay_out(home_, cells, reinterpret_cast<float*>(chunk.get()), floats_, first_slot, first_number,
          count);
  chunks_.push_back(std::move(chunk));
}

void Cells::grow_on_gpu(std::int64_t count) {
  for (; count > 0; count /= 2) {
    const auto bytes = static_cast<std::size_t>(count * cell_bytes());
    if (std::shared_ptr<std::byte> chunk = gpu::runtime().allocate(bytes, home_, home_))
      return append(std::move(chunk), count, true);
  }
}

void Cells::grow(std::int64_t needed, std::int64_t wanted, const Cells* replacing) {
  const std::int64_t returning = replacing != nullptr ? replacing->resident_bytes() : 0;
  grow_on_gpu(std::min(wanted - size(), room(returning)));
  if (size() >= needed) return;
  const std::int64_t count = wanted - size();
  append(gpu::allocate_on_host(static_cast<std::size_t>(count * cell_bytes()), home_), count,
         false);
}

bool Cells::widen(std::int64_t rows) {
  if (rows <= residents_.size() || residents_.size() == size()) return false;
  const std::int64_t before = size();
  const auto free = static_cast<std::int64_t>(gpu::runtime().free_bytes(home_.index()));
  const std::int64_t allowed = std::min({room(0), free / 2 / cell_bytes(), INT32_MAX - 1 - before});
  if (allowed > residents_.size() / 4) grow_on_gpu(std::min(allowed, before - residents_.size()));
  return size() > before;
}

void Cells::renew() {
  for (Tensor* each : {&addresses_, &numbers_, &residents_, &used_}) *each = each->clone();
}

void Cells::promote(const Tensor& slots, const Tensor& count, const SlotView& index) {
  if (residents_.size() == 0 || residents_.size() == size()) return;
  const Device& stream = slots.device();
  const gpu::RowCount rows(slots.size(), count);
  const CellView cells = {pointer_to<float*>(addresses_),
                          pointer_to<std::int32_t>(numbers_),
                          pointer_to<std::int32_t>(residents_),
                          pointer_to<std::int32_t>(used_),
                          static_cast<std::uint64_t>(residents_.size()),
                          ++tick_};
  const auto* wanted = pointer_to<std::int32_t>(slots);
  const Tensor claims = Tensor::empty(slots.shape(), DType::int32, stream);
  auto* claimed = pointer_to<std::int32_t>(claims);
  launch_rows(stream, rows, 1, [=] GRADSUM_KERNEL(std::int64_t i, std::int64_t /*lane*/) {
    if (wanted[i] != SlotView::none && cells.numbers[wanted[i]] != on_host)
      cells.used[cells.numbers[wanted[i]]] = static_cast<std::int32_t>(cells.tick);
  });
  launch_rows(stream, rows, 1, [=] GRADSUM_KERNEL(std::int64_t i, std::int64_t /*lane*/) {
    claimed[i] = on_host;
    if (wanted[i] == SlotView::none) return;
    std::int32_t* number = cells.numbers + wanted[i];
    if (*number != on_host || gpu::compare_exchange(number, on_host, moving) != on_host) return;
    claimed[i] = cells.claim(wanted[i]);
    if (claimed[i] == on_host) gpu::compare_exchange(number, moving, on_host);
  });
  using Quad = gpu::Pack<float, 4>;
  const std::int32_t* flags = index.flags;
  launch_rows(stream, rows, floats_ / 4, [=] GRADSUM_KERNEL(std::int64_t i, std::int64_t lane) {
    if (claimed[i] == on_host) return;
    const std::int32_t victim = cells.residents[claimed[i]];
    Quad* far = reinterpret_cast<Quad*>(cells.addresses[wanted[i]]) + lane;
    Quad* near = reinterpret_cast<Quad*>(cells.addresses[victim]) + lane;
    const Quad coming = *far;
    if (flags[victim] != 0) *far = *near;
    *near = coming;
  });
  launch_rows(stream, rows, 1, [=] GRADSUM_KERNEL(std::int64_t i, std::int64_t /*lane*/) {
    if (claimed[i] == on_host) return;
    const std::int32_t victim = cells.residents[claimed[i]];
    float* far = cells.addresses[wanted[i]];
    cells.addresses[wanted[i]] = cells.addresses[victim];
    cells.addresses[victim] = far;
    cells.numbers[wanted[i]] = claimed[i];
    cells.numbers[victim] = on_host;
    cells.residents[claimed[i]] = wanted[i];
  });
}

}  // namespace gradsum::ps
