#include "core/src/gpu/transfer.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <utility>

#include <span>
#include "core/src/gpu/memory.h"
#include "core/src/gpu/staging.h"
#include "core/src/layout.h"

namespace gradsum::gpu {
namespace {

using Piece = Staging::Piece;

constexpr std::size_t piece_bytes = Staging::large_bytes;
constexpr std::size_t downloads_ahead = 4;

Staging& staging() { return Staging::of(piece_bytes); }

Tensor tensor_in(const std::shared_ptr<std::byte>& memory, const Shape& shape, DType dtype,
                 const Device& device) {
  return Tensor::borrow(memory.get(), shape, dtype, {.owner = memory, .device = device});
}

/// `fill(offset, piece)` writes the tensor's bytes from `offset` on, which are whole units.
template <class Fill>
Tensor upload_pieces(const Shape& shape, DType dtype, const Device& device, std::size_t unit_bytes,
                     const Fill& fill) {
  const std::size_t bytes = static_cast<std::size_t>(shape.elements()) * element_bytes(dtype);
  const std::size_t step = piece_bytes / unit_bytes * unit_bytes;
  const Device side = runtime().side_stream(device, Lane::uploads);
  const std::shared_ptr<std::byte> memory = allocate(bytes, side, device);
  for (std::size_t offset = 0; offset < bytes; offset += step) {
    const std::size_t length = std::min(step, bytes - offset);
    Piece piece = Staging::of(length).take();
    fill(offset, std::span(piece.memory.get(), length));
    runtime().copy(memory.get() + offset, piece.memory.get(), length, side);
    piece.used_until = runtime().record(side);
    Staging::of(length).give(std::move(piece));
  }
  runtime().record(side)->precede(device);
  return tensor_in(memory, shape, dtype, device);
}

}  // namespace

Tensor upload_rows(std::size_t rows, std::size_t width,
                   const std::function<const float*(std::size_t)>& row, const Device& device) {
  const std::size_t bytes = width * sizeof(float);
  return upload_pieces({static_cast<std::int64_t>(rows), static_cast<std::int64_t>(width)},
                       DType::float32, device, bytes,
                       [&](std::size_t offset, std::span<std::byte> piece) {
                         for (std::size_t at = 0; at < piece.size(); at += bytes)
                           std::memcpy(&piece[at], row((offset + at) / bytes), bytes);
                       });
}

Tensor upload(const Tensor& source, const Device& device) {
  return upload_pieces(source.shape(), source.dtype(), device, 1,
                       [&](std::size_t offset, std::span<std::byte> piece) {
                         std::memcpy(piece.data(), source.address() + offset, piece.size());
                       });
}

void download(const Tensor& source, const Tensor& destination) {
  const std::size_t bytes = size_bytes(source);
  std::deque<Piece> under_way;
  for (std::size_t asked = 0, arrived = 0; arrived < bytes; arrived += piece_bytes) {
    for (; asked < bytes && under_way.size() < downloads_ahead; asked += piece_bytes) {
      Piece& piece = under_way.emplace_back(staging().take());
      runtime().copy(piece.memory.get(), source.address() + asked,
                     std::min(piece_bytes, bytes - asked), source.device());
      piece.used_until = runtime().record(source.device());
    }
    Piece& piece = under_way.front();
    piece.used_until->wait();
    std::memcpy(destination.address() + arrived, piece.memory.get(),
                std::min(piece_bytes, bytes - arrived));
    staging().give(std::move(piece));
    under_way.pop_front();
  }
}

void copy_across(const Tensor& source, const Tensor& destination) {
  runtime().record(source.device())->precede(destination.device());
  runtime().copy_across(destination.address(), destination.device(), source.address(),
                        source.device(), size_bytes(source));
  // The source may be changed or freed in the order of its own stream.
  runtime().record(destination.device())->precede(source.device());
}

Tensor hand_over(const Tensor& source, const Device& stream) {
  const std::shared_ptr<std::byte> memory = allocate(size_bytes(source), source.device(), stream);
  runtime().copy(memory.get(), source.address(), size_bytes(source), source.device());
  runtime().record(source.device())->precede(stream);
  return tensor_in(memory, source.shape(), source.dtype(), stream);
}

}  // namespace gradsum::gpu
