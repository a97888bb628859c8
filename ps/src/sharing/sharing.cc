#include "ps/src/sharing/sharing.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/protocol/control.h"
#include "ps/src/sharing/segment.h"

namespace gradsum::ps {
namespace {

/// Added to the kind of a frame that has one more array, a ledger: the number of loans, four words
/// for each (the array's place in the frame, a ticket, an offset and a size), and then the tickets
/// that are given back.
constexpr std::uint16_t has_ledger = 0x4000;
constexpr std::size_t loan_words = 4;
/// A job whose arrays are all smaller has little to gain.
constexpr std::size_t offer_bytes_min = BufferPool::preferred_bytes_min;
/// A smaller array is copied more quickly than it is accounted for.
constexpr std::size_t loan_bytes_min = 512;
/// A peer that gives nothing back cannot make the list of loans grow without end.
constexpr std::size_t loans_max = std::size_t{1} << 16;

}  // namespace

Sharing::Sharing(std::shared_ptr<SharedMemory> memory, bool near, std::function<void(Frame)> send)
    : memory_(std::move(memory)), send_(std::move(send)), may_offer_(near && memory_->enabled()) {}

// A shard may yet apply a gradient whose worker has gone, or has called again.
Sharing::~Sharing() {
  if (segment_ && free_tickets_.size() < loans_.size()) memory_->abandon(*segment_);
}

void Sharing::tell(Stage stage, std::span<const std::byte> fields) const {
  send_({control::share, static_cast<std::uint64_t>(stage), {fields.begin(), fields.end()}});
}

void Sharing::offer() {
  try {
    giver_.emplace();
  } catch (const Error& error) {
    may_offer_ = false;
    return memory_->report(error.what());
  }
  tell(Stage::offered, std::as_bytes(std::span(&giver_->invitation(), 1)));
}

Sharing::Stage Sharing::advance_giving() try {
  if (!giver_ || !giver_->admit()) return Stage::withdrawn;
  giver_->give(memory_->open()->descriptor());
  segment_ = memory_->segment();
  return Stage::given;
} catch (const Error& error) {
  memory_->report(error.what());
  return Stage::withdrawn;
}

Sharing::Stage Sharing::advance_taking(const Frame& frame) try {
  if (!memory_->enabled()) return Stage::declined;
  if (static_cast<Stage>(frame.call) == Stage::given) {
    foreign_ = Segment::map_foreign(std::exchange(taker_, {}).take().get());
    return Stage::mapped;
  }
  Invitation invitation;
  if (frame.fields.size() != sizeof invitation) return Stage::declined;
  std::memcpy(&invitation, frame.fields.data(), sizeof invitation);
  return taker_.call(invitation) ? Stage::called : Stage::declined;
} catch (const Error& error) {
  memory_->report(error.what());
  return Stage::declined;
}

void Sharing::handle(const Frame& frame) {
  if (frame.call > static_cast<std::uint64_t>(Stage::withdrawn))
    fail("shared memory: stage {} is unknown", frame.call);
  const auto stage = static_cast<Stage>(frame.call);
  std::optional<Stage> answer;
  if (stage == Stage::offered || stage == Stage::given) answer = advance_taking(frame);
  if (stage == Stage::called) answer = advance_giving();
  if (stage == Stage::withdrawn || answer == Stage::declined) taker_ = {};
  const bool refused = stage == Stage::declined || answer == Stage::withdrawn;
  if (refused || stage == Stage::mapped) giver_.reset();
  if (refused) may_offer_ = false;
  if (answer) tell(*answer);
}

std::uint64_t Sharing::lend(Bytes array) {
  if (free_tickets_.empty()) {
    free_tickets_.push_back(loans_.size());
    loans_.emplace_back();
  }
  const std::uint64_t ticket = free_tickets_.back();
  free_tickets_.pop_back();
  loans_[ticket] = std::move(array);
  return ticket;
}

void Sharing::take_back(std::uint64_t ticket) {
  if (ticket >= loans_.size() || loans_[ticket].size() == 0)
    fail("shared memory: nothing is lent with ticket {}", ticket);
  loans_[ticket] = {};
  free_tickets_.push_back(ticket);
}

Bytes Sharing::borrow(std::uint64_t ticket, std::uint64_t offset, std::uint64_t bytes) const {
  if (!foreign_ || offset > Segment::bytes || bytes > Segment::bytes - offset)
    fail("shared memory: the peer has no {} bytes at offset {}", bytes, offset);
  const auto give_back = [mapping = foreign_, returns = returns_, ticket](const void* /*first*/) {
    const std::lock_guard lock(returns->mutex);
    returns->tickets.push_back(ticket);
  };
  const std::byte* first = foreign_.get() + offset;
  return {{first, give_back, Recycling<std::byte>()}, {first, bytes}};
}

void Sharing::pack(Frame& frame) {
  if (frame.kind >= has_ledger || frame.arrays.size() >= arrays_max) return;
  const bool lends = may_offer_ && !giver_ && segment_ && segment_ == memory_->segment();
  const auto is_large = [](const Bytes& array) { return array.size() >= offer_bytes_min; };
  if (may_offer_ && !giver_ && !lends && std::ranges::any_of(frame.arrays, is_large)) offer();

  RecycledVector<std::uint64_t> ledger(1);
  for (std::size_t place = 0; lends && place < frame.arrays.size(); ++place) {
    Bytes& array = frame.arrays[place];
    const std::size_t bytes = array.size();
    const std::optional<std::size_t> offset = segment_->offset_of(array.span());
    if (!offset || bytes < loan_bytes_min || loans_.size() - free_tickets_.size() >= loans_max)
      continue;
    ledger.insert(ledger.end(), {place, lend(std::exchange(array, {})), *offset, bytes});
    ++ledger[0];
  }
  if (foreign_) {
    const std::lock_guard lock(returns_->mutex);
    ledger.insert(ledger.end(), returns_->tickets.begin(), returns_->tickets.end());
    returns_->tickets.clear();
  }
  if (ledger.size() == 1) return;
  const auto owned = make_recycled<RecycledVector<std::uint64_t>>(std::move(ledger));
  frame.arrays.emplace_back(owned, std::as_bytes(std::span(*owned)));
  frame.kind += has_ledger;
}

bool Sharing::unpack(Frame& frame) {
  if (frame.kind == control::share) {
    handle(frame);
    return false;
  }
  if (frame.kind < has_ledger || frame.kind >= 2 * has_ledger) return true;
  frame.kind -= has_ledger;
  const Bytes last = frame.arrays.empty() ? Bytes() : frame.arrays.back();
  std::span ledger(reinterpret_cast<const std::uint64_t*>(last.data()),
                   last.size() / sizeof(std::uint64_t));
  if (ledger.empty() || ledger[0] > (ledger.size() - 1) / loan_words)
    fail("shared memory: a frame's ledger ends early");
  frame.arrays.pop_back();
  const std::span<const std::uint64_t> loans = ledger.subspan(1, ledger[0] * loan_words);
  for (std::size_t i = 0; i < loans.size(); i += loan_words) {
    if (loans[i] >= frame.arrays.size()) fail("shared memory: the frame has no array {}", loans[i]);
    frame.arrays[loans[i]] = borrow(loans[i + 1], loans[i + 2], loans[i + 3]);
    frame.borrowed.push_back(loans[i]);
  }
  std::ranges::sort(frame.borrowed);
  for (const std::uint64_t ticket : ledger.subspan(1 + loans.size())) take_back(ticket);
  return true;
}

}  // namespace gradsum::ps
