#include "ps/src/protocol/frame.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/src/fail.h"
#include "core/src/hash.h"

namespace gradsum::ps {
namespace {

static_assert(std::endian::native == std::endian::little, "the wire format is little-endian");

/// "GSUM"
constexpr std::uint32_t magic = 0x4d555347;

struct Header {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t kind;
  std::uint64_t call;
  std::uint32_t fields_bytes;
  std::uint32_t arrays;
  std::uint64_t checksum;
};
static_assert(sizeof(Header) == header_bytes);

/// Over every word of a head but the checksum's own.
std::uint64_t checksum_of(std::span<const std::byte> head) {
  std::uint64_t sum = 0;
  for (std::size_t offset = 0; offset < head.size(); offset += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, head.data() + offset, 8);
    if (offset != offsetof(Header, checksum)) sum = mix(sum ^ word);
  }
  return sum;
}

std::size_t head_size(std::size_t fields_bytes, std::size_t arrays) {
  if (fields_bytes > fields_bytes_max || arrays > arrays_max) {
    fail("frame: expected at most {} bytes of fields and {} arrays, got {} and {}",
         fields_bytes_max, arrays_max, fields_bytes, arrays);
  }
  return sizeof(Header) + 8 * arrays + padded(fields_bytes);
}

}  // namespace

RecycledVector<std::byte> encode_head(const Frame& frame) {
  RecycledVector<std::byte> head(head_size(frame.fields.size(), frame.arrays.size()));
  std::byte* next = head.data() + sizeof(Header);
  for (const Bytes& array : frame.arrays) {
    const std::uint64_t bytes = array.size();
    std::memcpy(next, &bytes, 8);
    next += 8;
  }
  std::ranges::copy(frame.fields, next);
  Header header = {.magic = magic,
                   .version = wire_version,
                   .kind = frame.kind,
                   .call = frame.call,
                   .fields_bytes = static_cast<std::uint32_t>(frame.fields.size()),
                   .arrays = static_cast<std::uint32_t>(frame.arrays.size()),
                   .checksum = 0};
  std::memcpy(head.data(), &header, sizeof header);
  header.checksum = checksum_of(head);
  std::memcpy(head.data(), &header, sizeof header);
  return head;
}

std::size_t measure_head(std::span<const std::byte> bytes) {
  Header header{};
  if (bytes.size() < sizeof header) {
    fail("frame: expected a header of {} bytes, got {}", sizeof header, bytes.size());
  }
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.magic != magic) fail("frame: these bytes are not from gradsum");
  if (header.version != wire_version) {
    fail("frame: expected wire version {}, got {}", wire_version, header.version);
  }
  return head_size(header.fields_bytes, header.arrays);
}

Head decode_head(std::span<const std::byte> bytes) {
  Head head = {.head_bytes = measure_head(bytes)};
  Header header{};
  std::memcpy(&header, bytes.data(), sizeof header);
  head.frame = {.kind = header.kind, .call = header.call};
  if (bytes.size() < head.head_bytes) {
    fail("frame: expected a head of {} bytes, got {}", head.head_bytes, bytes.size());
  }
  if (checksum_of(bytes.first(head.head_bytes)) != header.checksum) {
    fail("frame: the head does not match its checksum");
  }
  const std::byte* next = bytes.data() + sizeof header;
  head.array_bytes.resize(header.arrays);
  for (std::uint64_t& size : head.array_bytes) {
    std::memcpy(&size, next, 8);
    next += 8;
    if (size > arrays_bytes_max - head.body_bytes) fail("frame: its arrays exceed 2^40 bytes");
    head.body_bytes += padded(size);
  }
  head.frame.fields.assign(next, next + header.fields_bytes);
  return head;
}

Frame attach_body(Head head, const Bytes& body) {
  if (body.size() != head.body_bytes) {
    fail("frame: expected {} bytes of arrays, got {}", head.body_bytes, body.size());
  }
  std::size_t offset = 0;
  head.frame.arrays.reserve(head.array_bytes.size());
  for (const std::uint64_t size : head.array_bytes) {
    head.frame.arrays.push_back(body.part(offset, offset + size));
    offset += padded(size);
  }
  return std::move(head.frame);
}

}  // namespace gradsum::ps
