#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/src/recycling.h"
#include "ps/src/protocol/array.h"

namespace gradsum::ps {

constexpr std::uint16_t wire_version = 4;
constexpr std::size_t header_bytes = 32;
constexpr std::size_t fields_bytes_max = std::size_t{1} << 20;
constexpr std::size_t arrays_max = 65'536;
constexpr std::uint64_t arrays_bytes_max = std::uint64_t{1} << 40;

/// A message as transports see it. Scalars and text are packed into `fields`; the arrays stay
/// where they are, so that a transport can send them from there.
struct Frame {
  std::uint16_t kind = 0;
  std::uint64_t call = 0;
  RecycledVector<std::byte> fields{};
  RecycledVector<Bytes> arrays{};
  /// The places of the arrays that lie in the sender's memory, ascending. They can only be read.
  RecycledVector<std::size_t> borrowed{};
};

/// Every section of a frame starts on a multiple of 8 bytes.
constexpr std::size_t padded(std::size_t bytes) { return (bytes + 7) / 8 * 8; }

/// What precedes the arrays: the header, the arrays' sizes and the fields. Throws Error if the
/// frame is past a limit.
RecycledVector<std::byte> encode_head(const Frame& frame);

/// The size of the head that `bytes` start with, from its header alone. Throws Error if that is
/// short, foreign, of another version or past a limit.
std::size_t measure_head(std::span<const std::byte> bytes);

struct Head {
  /// Its arrays are still to come.
  Frame frame{};
  RecycledVector<std::uint64_t> array_bytes{};
  std::size_t head_bytes = 0;
  /// The arrays, each padded.
  std::size_t body_bytes = 0;
};

/// Reads the head at the start of `bytes`. Throws Error if it is damaged, short, of another version
/// or past a limit.
Head decode_head(std::span<const std::byte> bytes);

/// Completes a frame with views of `body`, which is aligned to 8 bytes.
Frame attach_body(Head head, const Bytes& body);

}  // namespace gradsum::ps
