#include "ps/src/protocol/codec.h"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <type_traits>

#include "core/src/fail.h"

namespace gradsum::ps {
namespace {

constexpr std::uint16_t first_reply_kind = 256;
constexpr std::uint16_t first_signal_kind = 512;

template <class T, class Wanted>
concept Is = std::is_same_v<std::remove_const_t<T>, Wanted>;

/// Converts to any type, so that the members of an aggregate can be counted by initialising it.
struct AnyMember {
  template <class T>
  operator T() const;  // NOLINT(google-explicit-constructor): converting is its purpose.
};

template <class T, class... Members>
constexpr std::size_t count_members() {
  if constexpr (requires { T{Members()..., AnyMember()}; }) {
    return count_members<T, Members..., AnyMember>();
  } else {
    return sizeof...(Members);
  }
}

/// What travels of a structure: all its members, in order. So a new message or option needs nothing
/// here.
template <class T>
auto members_of(T& value) {
  constexpr std::size_t count = count_members<std::remove_const_t<T>>();
  static_assert(count <= 12, "add a line below");
  // clang-format off
  if constexpr (count == 0) { return std::tie(); }
  if constexpr (count == 1) { auto& [a] = value; return std::tie(a); }
  if constexpr (count == 2) { auto& [a, b] = value; return std::tie(a, b); }
  if constexpr (count == 3) { auto& [a, b, c] = value; return std::tie(a, b, c); }
  if constexpr (count == 4) { auto& [a, b, c, d] = value; return std::tie(a, b, c, d); }
  if constexpr (count == 5) { auto& [a, b, c, d, e] = value; return std::tie(a, b, c, d, e); }
  if constexpr (count == 6) { auto& [a, b, c, d, e, f] = value; return std::tie(a, b, c, d, e, f); }
  if constexpr (count == 7) { auto& [a, b, c, d, e, f, g] = value; return std::tie(a, b, c, d, e, f, g); }
  if constexpr (count == 8) { auto& [a, b, c, d, e, f, g, h] = value; return std::tie(a, b, c, d, e, f, g, h); }
  if constexpr (count == 9) { auto& [a, b, c, d, e, f, g, h, i] = value; return std::tie(a, b, c, d, e, f, g, h, i); }
  if constexpr (count == 10) { auto& [a, b, c, d, e, f, g, h, i, j] = value; return std::tie(a, b, c, d, e, f, g, h, i, j); }
  if constexpr (count == 11) { auto& [a, b, c, d, e, f, g, h, i, j, k] = value; return std::tie(a, b, c, d, e, f, g, h, i, j, k); }
  if constexpr (count == 12) { auto& [a, b, c, d, e, f, g, h, i, j, k, l] = value; return std::tie(a, b, c, d, e, f, g, h, i, j, k, l); }
  // clang-format on
}

/// The exceptions are members that mean something only within one process.
template <class T>
auto fields(T& v) {
  if constexpr (Is<T, ParameterOptions>) {
    return std::tie(v.name, v.shape, v.optimizer, v.init, v.reduce, v.seed, v.replicated, v.wire);
  } else if constexpr (Is<T, TableOptions>) {
    return std::tie(v.name, v.dim, v.rows, v.optimizer, v.init, v.reduce, v.seed, v.min_count,
                    v.evict_after_steps, v.cache_rows, v.wire, v.storage);
  } else if constexpr (Is<T, Abort>) {
    return std::tie(v.reason);
  } else if constexpr (Is<T, Rows>) {
    return std::tie(v.values, v.narrow, v.changed, v.version);
  } else if constexpr (Is<T, Pull>) {
    return std::tie(v.table, v.ids, v.stored_only, v.batch, v.ahead, v.since);
  } else if constexpr (Is<T, Update>) {
    return std::tie(v.table, v.pushed, v.lr, v.ids, v.gradients, v.narrow, v.counts, v.optimizer,
                    v.batch, v.sent_early);
  } else {
    return members_of(v);
  }
}

class Writer {
 public:
  explicit Writer(Frame& frame) : frame_(frame) {
    frame_.fields.reserve(64);
    frame_.arrays.reserve(8);
  }

  template <class T>
  void write(const T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      append(&value, sizeof value);
    } else {
      std::apply([&](const auto&... field) { (write(field), ...); }, fields(value));
    }
  }
  void write(const std::string& text) {
    write(static_cast<std::uint32_t>(text.size()));
    append(text.data(), text.size());
  }
  void write(const Shape& shape) {
    write(static_cast<std::uint8_t>(shape.rank()));
    for (const std::int64_t size : shape) write(size);
  }
  template <class T>
  void write(const std::optional<T>& value) {
    write(value.has_value());
    if (value) write(*value);
  }
  template <class T, class Allocator>
  void write(const std::vector<T, Allocator>& values) {
    write(static_cast<std::uint32_t>(values.size()));
    for (const T& value : values) write(value);
  }
  template <class... T>
  void write(const std::variant<T...>& choice) {
    write(static_cast<std::uint8_t>(choice.index()));
    write_chosen(choice);
  }
  template <class T>
  void write(const Array<T>& array) {
    frame_.arrays.emplace_back(array.owner(), std::as_bytes(array.span()));
  }

  template <class... T>
  void write_chosen(const std::variant<T...>& choice) {
    std::visit([this](const auto& value) { this->write(value); }, choice);
  }

 private:
  void append(const void* data, std::size_t bytes) {
    const std::size_t offset = frame_.fields.size();
    frame_.fields.resize(offset + bytes);
    std::memcpy(frame_.fields.data() + offset, data, bytes);
  }

  Frame& frame_;
};

class Reader {
 public:
  explicit Reader(const Frame& frame)
      : frame_(frame), fields_(frame.fields), arrays_(frame.arrays) {}

  template <class T>
  void read(T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      std::memcpy(&value, take(sizeof value), sizeof value);
    } else {
      std::apply([&](auto&... field) { (read(field), ...); }, fields(value));
    }
  }
  void read(bool& flag) { flag = count<std::uint8_t>(1) == 1; }
  void read(Reduce& reduce) { reduce = static_cast<Reduce>(count<std::uint8_t>(1)); }
  void read(Role& role) { role = static_cast<Role>(count<std::uint8_t>(2)); }
  void read(Finding::State& state) { state = static_cast<Finding::State>(count<std::uint8_t>(4)); }
  void read(Flush::When& when) { when = static_cast<Flush::When>(count<std::uint8_t>(2)); }
  void read(CheckFolder::Phase& phase) {
    phase = static_cast<CheckFolder::Phase>(count<std::uint8_t>(2));
  }
  void read(DType& dtype) {
    dtype = static_cast<DType>(count<std::uint8_t>(static_cast<std::size_t>(DType::complex128)));
  }
  void read(Rows& rows) {
    rows.lent = next_is_borrowed();
    std::apply([&](auto&... field) { (read(field), ...); }, fields(rows));
  }
  void read(std::string& text) {
    const std::size_t bytes = count<std::uint32_t>(fields_bytes_max);
    text.assign(reinterpret_cast<const char*>(take(bytes)), bytes);
  }
  void read(Shape& shape) {
    for (std::size_t axis = count<std::uint8_t>(Shape::rank_max); axis > 0; --axis) {
      std::int64_t size = 0;
      read(size);
      shape.push_back(size);
    }
  }
  template <class T>
  void read(std::optional<T>& value) {
    if (count<std::uint8_t>(1) == 1) read(value.emplace());
  }
  template <class T, class Allocator>
  void read(std::vector<T, Allocator>& values) {
    for (std::size_t i = count<std::uint32_t>(arrays_max); i > 0; --i) read(values.emplace_back());
  }
  template <class... T>
  void read(std::variant<T...>& choice) {
    read_chosen(choice, count<std::uint8_t>(sizeof...(T) - 1));
  }
  template <class T>
  void read(Array<T>& array) {
    if (arrays_.empty()) fail("message: an array is missing");
    const Bytes& bytes = arrays_.front();
    // The sender could change borrowed memory after it is checked, which only numbers can bear.
    constexpr bool may_borrow = std::is_same_v<T, float> || std::is_same_v<T, std::uint16_t>;
    if (next_is_borrowed() &&
        (!may_borrow || reinterpret_cast<std::uintptr_t>(bytes.data()) % sizeof(T) != 0))
      fail("message: only aligned rows may lie in shared memory");
    arrays_ = arrays_.subspan(1);
    if (bytes.size() % sizeof(T) != 0) {
      fail("message: expected an array of {}-byte elements, got {} bytes", sizeof(T), bytes.size());
    }
    array = {bytes.owner(), {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)}};
  }

  template <class... T>
  void read_chosen(std::variant<T...>& choice, std::size_t index) {
    if (index >= sizeof...(T)) fail("message: its kind is unknown");
    std::size_t candidate = 0;
    ((candidate++ == index ? read(choice.template emplace<T>()) : void()), ...);
  }

  void require_end() const {
    if (!fields_.empty() || !arrays_.empty()) {
      fail("message: {} bytes and {} arrays are left over", fields_.size(), arrays_.size());
    }
  }

 private:
  bool next_is_borrowed() const {
    return std::ranges::binary_search(frame_.borrowed, frame_.arrays.size() - arrays_.size());
  }

  const std::byte* take(std::size_t bytes) {
    if (bytes > fields_.size()) fail("message: its fields end early");
    const std::byte* first = fields_.data();
    fields_ = fields_.subspan(bytes);
    return first;
  }

  template <class T>
  std::size_t count(std::size_t most) {
    T value = 0;
    read(value);
    if (value > most) fail("message: expected a count or tag of at most {}, got {}", most, value);
    return value;
  }

  const Frame& frame_;
  std::span<const std::byte> fields_;
  std::span<const Bytes> arrays_;
};

template <class Body>
Message decode_as(const Frame& frame, std::size_t index, int peer) {
  Envelope<Body> envelope = {.peer = peer, .call = frame.call};
  Reader reader(frame);
  reader.read_chosen(envelope.body, index);
  reader.require_end();
  return envelope;
}

}  // namespace

Frame encode(const Message& message) {
  Frame frame;
  std::visit(
      [&]<class Body>(const Envelope<Body>& envelope) {
        const std::size_t first = std::is_same_v<Body, Reply> ? first_reply_kind : 0;
        frame.kind = static_cast<std::uint16_t>(first + envelope.body.index());
        frame.call = envelope.call;
        Writer(frame).write_chosen(envelope.body);
      },
      message);
  return frame;
}

Message decode(const Frame& frame, int peer) {
  if (frame.kind < first_reply_kind) return decode_as<Request>(frame, frame.kind, peer);
  return decode_as<Reply>(frame, frame.kind - first_reply_kind, peer);
}

Frame encode_signal(const Signal& signal) {
  Frame frame = {.kind = static_cast<std::uint16_t>(first_signal_kind + signal.index())};
  Writer(frame).write_chosen(signal);
  return frame;
}

Signal decode_signal(const Frame& frame) {
  Signal signal;
  Reader reader(frame);
  reader.read_chosen(signal, static_cast<std::uint16_t>(frame.kind - first_signal_kind));
  reader.require_end();
  return signal;
}

}  // namespace gradsum::ps
