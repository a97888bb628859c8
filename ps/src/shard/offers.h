#pragma once

#include <vector>

#include "ps/src/shard/coordinator.h"

namespace gradsum::ps {

/// Matches the workers' Offers. A pull is no collective, so a worker must get its rows whatever the
/// others do. But when all of them pull, as in training, their GPUs can exchange rows directly.
///
/// The offers are declined as soon as some worker cannot join them: it has left, waits for
/// something else, or offers something else. A worker that waits too long withdraws. Later offers
/// are then declined at once, until each worker has made one or a round is complete. So a worker
/// that evaluates alone waits only once.
class Offers {
 public:
  using Outbox = std::vector<Envelope<Reply>>;

  /// `coordinator` outlives it.
  explicit Offers(const Coordinator& coordinator)
      : coordinator_(coordinator), is_declined_(coordinator.members().size()) {}

  /// Throws Error if that worker has one open.
  void take(int worker, std::uint64_t call, Offer offer);
  void note_round() { is_declining_ = false; }
  /// Answers the open ones, if their outcome is known.
  void settle(Outbox& outbox);

 private:
  bool can_meet() const;

  const Coordinator& coordinator_;
  /// As Meets.
  Coordinator::Round open_;
  bool is_declining_ = false;
  /// By worker, since the withdrawal.
  std::vector<bool> is_declined_;
};

}  // namespace gradsum::ps
