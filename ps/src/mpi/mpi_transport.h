#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "core/src/memory.h"
#include "ps/src/mpi/mpi_requests.h"
#include "ps/src/node/roles.h"
#include "ps/src/node/transport.h"
#include "ps/src/protocol/frame.h"
#include "ps/src/sharing/sharing.h"

namespace gradsum::ps {

/// A small frame travels as one MPI message. A large one sends its head first and then each array
/// from where it lies, so the only copy is MPI's own. Senders are served in turn.
class MpiTransport final : public MessageTransport {
 public:
  /// `hosts` has a number for each rank, the same for those of one host.
  MpiTransport(MpiChannel channel, Roles roles, BufferPool buffers,
               const std::shared_ptr<SharedMemory>& memory, std::span<const std::size_t> hosts);

  void send(Message message) override;
  std::optional<Message> receive() override;
  bool busy() const override;
  std::uint64_t progress() const override { return progress_; }
  FrameCounts frames() const override { return frames_; }

 private:
  struct Outgoing {
    RecycledVector<std::byte> head;
    RecycledVector<Bytes> arrays;
    MpiRequests requests;
  };

  struct Incoming {
    /// The head, and then the body if that comes apart.
    Bytes bytes;
    std::optional<Head> head;
    MpiRequests requests;
  };

  void send_frame(int rank, Frame frame);
  /// Forgets the frames that have left, without a look at each of those that have not.
  void reap();
  /// Advances them, and returns whether all have ended.
  bool test(MpiRequests& requests);
  void probe();
  /// The next complete message from `next_rank_` on, or else this rank's own, which ends the round.
  std::optional<Message> next_in_round();
  std::optional<Frame> advance(int rank, Incoming& incoming);
  Message open(const Frame& frame, int rank) const;

  MpiChannel channel_;
  Roles roles_;
  BufferPool buffers_;
  /// For the other ranks of this host.
  std::map<int, Sharing> sharing_;
  LocalTransport local_;
  RecycledList<Outgoing> outgoing_;
  /// By sender. Only the first of each queue advances, which keeps their order.
  RecycledMap<int, RecycledList<Incoming>> incoming_;
  /// The lowest rank that has not had its turn in this round.
  int next_rank_ = 0;
  std::uint64_t progress_ = 0;
  FrameCounts frames_;
};

}  // namespace gradsum::ps
