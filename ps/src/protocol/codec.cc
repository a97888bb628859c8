#include "ps/src/protocol/codec.h"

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

// The fields of each structure in wire order: one list serves both directions.
// clang-format off
auto fields(Is<Sgd> auto& v) { return std::tie(v.lr, v.momentum, v.weight_decay, v.nesterov); }
template <class T> requires Is<T, Adagrad> || Is<T, RowwiseAdagrad>
auto fields(T& v) { return std::tie(v.lr, v.lr_decay, v.weight_decay, v.initial_accumulator_value, v.eps); }
auto fields(Is<Adam> auto& v) { return std::tie(v.lr, v.betas[0], v.betas[1], v.eps, v.weight_decay, v.decoupled_weight_decay); }
auto fields(Is<Ftrl> auto& v) { return std::tie(v.lr, v.beta, v.l1, v.l2, v.initial_accumulator_value); }
auto fields(Is<Constant> auto& v) { return std::tie(v.value); }
auto fields(Is<Uniform> auto& v) { return std::tie(v.low, v.high); }
auto fields(Is<Normal> auto& v) { return std::tie(v.mean, v.std); }
auto fields(Is<TableOptions> auto& v) { return std::tie(v.name, v.dim, v.rows, v.optimizer, v.init, v.reduce, v.seed, v.min_count, v.evict_after_steps, v.cache_rows, v.wire, v.storage); }
auto fields(Is<ParameterOptions> auto& v) { return std::tie(v.name, v.shape, v.optimizer, v.init, v.reduce, v.seed, v.replicated, v.wire); }
auto fields(Is<Declare> auto& v) { return std::tie(v.table, v.declaration); }
auto fields(Is<Pull> auto& v) { return std::tie(v.table, v.ids, v.stored_only); }
auto fields(Is<ListIds> auto& v) { return std::tie(v.table, v.from); }
auto fields(Is<Assign> auto& v) { return std::tie(v.table, v.ids, v.rows, v.last, v.with_state); }
auto fields(Is<Pulls> auto& v) { return std::tie(v.pulls); }
auto fields(Is<ReadRows> auto& v) { return std::tie(v.table, v.ids); }
auto fields(Is<Redefine> auto& v) { return std::tie(v.table, v.optimizer, v.optimizer_steps, v.init, v.trial, v.seed); }
auto fields(Is<Update> auto& v) { return std::tie(v.table, v.pushed, v.lr, v.ids, v.gradients, v.narrow, v.counts, v.optimizer); }
auto fields(Is<Consistency> auto& v) { return std::tie(v.async, v.slack); }
auto fields(Is<Step> auto& v) { return std::tie(v.number, v.updates, v.consistency); }
auto fields(Is<Leave> auto& v) { return std::tie(v.last); }
auto fields(Is<Meet> auto& v) { return std::tie(v.purpose, v.count, v.note); }
auto fields(Is<Abort> auto& v) { return std::tie(v.reason); }
auto fields(Is<Reserve> auto& v) { return std::tie(v.table, v.step, v.ids, v.ticket); }
auto fields(Is<Release> auto& v) { return std::tie(v.ticket); }
auto fields(Is<Retract> auto& v) { return std::tie(v.table); }
auto fields(Is<Saved> auto& v) { return std::tie(v.has_metadata); }
auto fields(Is<Flush> auto& v) { return std::tie(v.updates, v.when); }
auto fields(Is<Stage> auto& v) { return std::tie(v.step, v.leaving); }
auto fields(Is<Expel> auto& v) { return std::tie(v.worker, v.reason); }
auto fields(Is<Dismiss> auto& v) { return std::tie(v.worker, v.steps); }
auto fields(Is<Post> auto& v) { return std::tie(v.to, v.bytes); }
auto fields(Is<Collect> auto& v) { return std::tie(v.from); }
auto fields(Is<Done> auto& v) { return std::tie(v.rates); }
auto fields(Is<Declared> auto& v) { return std::tie(v.reserves, v.saves_at_end); }
auto fields(Is<Counted> auto& v) { return std::tie(v.shard, v.tables, v.workers); }
auto fields(Is<Lost> auto& v) { return std::tie(v.worker, v.reason); }
auto fields(Is<Expelled> auto& v) { return std::tie(v.steps); }
auto fields(Is<Parcel> auto& v) { return std::tie(v.bytes); }
auto fields(Is<Rows> auto& v) { return std::tie(v.values, v.narrow); }
auto fields(Is<RowSets> auto& v) { return std::tie(v.sets); }
auto fields(Is<ListedIds> auto& v) { return std::tie(v.ids, v.next); }
auto fields(Is<StoredRows> auto& v) { return std::tie(v.rows, v.optimizer_steps); }
auto fields(Is<Met> auto& v) { return std::tie(v.workers, v.counts, v.note); }
auto fields(Is<Refused> auto& v) { return std::tie(v.reason); }
auto fields(Is<Waiting> auto& v) { return std::tie(v.workers, v.messages); }
auto fields(Is<FindCheckpoint> auto& v) { return std::tie(v.folder); }
auto fields(Is<OpenSave> auto& v) { return std::tie(v.folder, v.incremental, v.keep); }
auto fields(Is<CheckFolder> auto& v) { return std::tie(v.phase); }
auto fields(Is<Supplement> auto& v) { return std::tie(v.table, v.lr, v.optimizer_steps, v.replica); }
auto fields(Is<WritePart> auto& v) { return std::tie(v.folder, v.number, v.incremental, v.supplements); }
auto fields(Is<PublishSave> auto& v) { return std::tie(v.step, v.metadata); }
auto fields(Is<VerifyPart> auto& v) { return std::tie(v.path, v.checksum); }
auto fields(Is<Found> auto& v) { return std::tie(v.path, v.manifest, v.passed_over); }
auto fields(Is<SaveOpened> auto& v) { return std::tie(v.number, v.incremental, v.base, v.busy); }
auto fields(Is<Progress> auto& v) { return std::tie(v.done, v.warning, v.replicas); }
auto fields(Is<Ancestor> auto& v) { return std::tie(v.run, v.step); }
auto fields(Is<Lineage> auto& v) { return std::tie(v.run, v.resumed); }
auto fields(Is<History> auto& v) { return std::tie(v.lineage, v.revision, v.loaded_revision, v.saved_revision, v.loads, v.has_saved, v.has_metadata); }
auto fields(Is<ShardImage> auto& v) { return std::tie(v.steps_applied, v.consistency, v.first_to_step, v.contributors, v.history); }
auto fields(Is<TableImage> auto& v) { return std::tie(v.declare, v.optimizer_steps); }
auto fields(Is<Standing> auto& v) { return std::tie(v.left, v.steps, v.last, v.staged, v.expulsion, v.dismissed, v.flushed, v.assigns, v.assigning); }
auto fields(Is<WorkerImage> auto& v) { return std::tie(v.worker, v.standing); }
auto fields(Is<HeldImage> auto& v) { return std::tie(v.worker, v.call, v.request); }
auto fields(Is<Slice> auto& v) { return std::tie(v.table, v.place, v.arrays); }
auto fields(Is<Ask> auto& v) { return std::tie(v.call, v.open, v.request); }
auto fields(Is<Answer> auto& v) { return std::tie(v.call, v.reply); }
auto fields(Is<Report> auto& v) { return std::tie(v.epoch, v.suspects); }
auto fields(Is<Vote> auto& v) { return std::tie(v.epoch); }
auto fields(Is<View> auto& v) { return std::tie(v.epoch, v.role, v.candidate, v.finished); }
auto fields(Is<Entry> auto& v) { return std::tie(v.worker, v.ask, v.outcome, v.digest); }
auto fields(Is<Receipt> auto& v) { return std::tie(v.worker, v.latest, v.answer); }
auto fields(Is<Record> auto& v) { return std::tie(v.epoch, v.index, v.content); }
auto fields(Is<Ack> auto& v) { return std::tie(v.index); }
template <class T> requires std::is_empty_v<T>
auto fields(T& /*nothing*/) { return std::tie(); }
// clang-format on

class Writer {
 public:
  explicit Writer(Frame& frame) : frame_(frame) {}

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
  template <class T>
  void write(const std::vector<T>& values) {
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
  explicit Reader(const Frame& frame) : fields_(frame.fields), arrays_(frame.arrays) {}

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
  void read(Flush::When& when) { when = static_cast<Flush::When>(count<std::uint8_t>(2)); }
  void read(CheckFolder::Phase& phase) {
    phase = static_cast<CheckFolder::Phase>(count<std::uint8_t>(2));
  }
  void read(DType& dtype) {
    dtype = static_cast<DType>(count<std::uint8_t>(static_cast<std::size_t>(DType::complex128)));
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
  template <class T>
  void read(std::vector<T>& values) {
    for (std::size_t i = count<std::uint32_t>(tables_max); i > 0; --i) read(values.emplace_back());
  }
  template <class... T>
  void read(std::variant<T...>& choice) {
    read_chosen(choice, count<std::uint8_t>(sizeof...(T) - 1));
  }
  template <class T>
  void read(Array<T>& array) {
    if (arrays_.empty()) fail("message: an array is missing");
    const Bytes& bytes = arrays_.front();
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
