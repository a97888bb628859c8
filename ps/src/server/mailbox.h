#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <utility>
#include <vector>

#include "ps/src/protocol/image.h"

namespace gradsum::ps {

/// Pairs one worker's Posts with another's Collects, in order. Whichever comes first waits.
class Mailbox {
 public:
  using Outbox = std::vector<Envelope<Reply>>;

  explicit Mailbox(int workers) : posts_(static_cast<std::size_t>(workers)) {}

  static bool takes(const Request& request);
  /// The worker at the other end of a request that it takes.
  static int partner_in(const Request& request);

  /// Both workers are in the job. Throws Error if the request is past a limit.
  void handle(Envelope<Request> request, Outbox& outbox);
  /// Refuses what waits for `worker`, and forgets its own requests.
  void remove(int worker, Outbox& outbox);
  void describe(std::vector<Image>& images) const;

 private:
  /// By sender and receiver. A queue has only Posts or only Collects, and is never empty.
  std::map<std::pair<int, int>, std::deque<Envelope<Request>>> queues_;
  /// How many each worker has waiting.
  std::vector<std::size_t> posts_;
};

}  // namespace gradsum::ps
