#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "ps/src/protocol/frame.h"
#include "ps/src/sharing/handover.h"
#include "ps/src/sharing/shared_memory.h"

namespace gradsum::ps {

/// One end of a connection whose frames may refer to shared memory. An array that lies in this
/// process's segment is lent: the frame only says where it is, and this end keeps it unchanged
/// until a frame from the peer gives it back. All else, and so the news of a death, stays with the
/// connection.
///
/// The first frame with a large array makes it offer its segment, and frames carry their arrays
/// until the peer has mapped that. For one thread at a time; any may drop a borrowed array.
class Sharing {
 public:
  /// `send` takes its own frames to the peer. It offers nothing unless that is `near`, which means
  /// that it seems to be on this host.
  Sharing(std::shared_ptr<SharedMemory> memory, bool near, std::function<void(Frame)> send);
  Sharing(const Sharing&) = delete;
  Sharing& operator=(const Sharing&) = delete;
  ~Sharing();

  /// For each frame that is about to leave.
  void pack(Frame& frame);
  /// For each that has come. Returns false if it was one of its own. Throws Error if it makes no
  /// sense.
  bool unpack(Frame& frame);

 private:
  /// The frames that hand a segment over, in order. Either side may refuse in place of an answer.
  enum class Stage : std::uint8_t { offered, called, given, mapped, declined, withdrawn };
  /// The tickets of the borrowed arrays that have been dropped.
  struct Returns {
    std::mutex mutex;
    RecycledVector<std::uint64_t> tickets;
  };

  void tell(Stage stage, std::span<const std::byte> fields = {}) const;
  void offer();
  /// These two take the peer's stage, and return the answer.
  Stage advance_giving();
  Stage advance_taking(const Frame& frame);
  void handle(const Frame& frame);
  std::uint64_t lend(Bytes array);
  void take_back(std::uint64_t ticket);
  Bytes borrow(std::uint64_t ticket, std::uint64_t offset, std::uint64_t bytes) const;

  std::shared_ptr<SharedMemory> memory_;
  std::function<void(Frame)> send_;

  // As the lender:
  bool may_offer_;
  /// From an offer until the peer has mapped the segment or declined.
  std::optional<Giver> giver_;
  /// The one that the peer was given last.
  std::shared_ptr<Segment> segment_;
  /// By ticket. An empty one is free.
  std::vector<Bytes> loans_;
  std::vector<std::uint64_t> free_tickets_;

  // As the borrower:
  Taker taker_;
  std::shared_ptr<const std::byte> foreign_;
  std::shared_ptr<Returns> returns_ = std::make_shared<Returns>();
};

}  // namespace gradsum::ps
