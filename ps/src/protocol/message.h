#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ps/src/protocol/array.h"
#include "ps/src/protocol/checkpoint_messages.h"
#include "ps/src/protocol/consistency.h"
#include "ps/src/protocol/declaration.h"

// What workers and shards say to each other. Between one worker and one shard, messages arrive in
// the order sent. docs/internals.md has their bytes.

namespace gradsum::ps {

/// Answered by Done or Refused, once every worker has sent one.
struct Declare {
  std::uint32_t table = 0;
  Declaration declaration{};
};

/// Answered at once by Rows. For a parameter there are no ids, and the shard's part comes back.
struct Pull {
  std::uint32_t table = 0;
  Array<std::int64_t> ids{};
};

/// Answered at once by Done.
struct Assign {
  std::uint32_t table = 0;
  Array<std::int64_t> ids{};
  Array<float> rows{};
};

/// One worker's step for one table on one shard. Ids are distinct. Every shard hears of a push,
/// with rows or not, so that all count the same optimizer steps.
struct Update {
  std::uint32_t table = 0;
  bool pushed = false;
  std::optional<double> lr{};
  Array<std::int64_t> ids{};
  Array<float> gradients{};
};

/// Answered by Done, once that step of every worker is applied; under async, at once. Tables
/// ascend.
struct Step {
  std::uint64_t number = 0;
  std::vector<Update> updates{};
  Consistency consistency{};
};

/// Opens a collective. Once every worker has sent one, it is answered by Met if all purposes are
/// the same, and otherwise by Refused.
struct Meet {
  std::string purpose{};
  std::int64_t count = 0;
  std::string note{};
};

/// Answered at once by Done. Nothing waits for this worker from then on. Its last updates join the
/// others' next step.
struct Leave {
  Step last{};
};

/// Answered at once by Waiting.
struct Probe {};

/// The job has failed. A shard passes it on to every worker.
struct Abort {
  std::string reason{};
};

struct Done {};

struct Rows {
  Array<float> values{};
  /// They are the shard's own, and may only be read. Never so after the wire.
  bool lent = false;
};

/// The workers that met, ascending, each one's count, and the first one's note.
struct Met {
  Array<std::int32_t> workers{};
  Array<std::int64_t> counts{};
  std::string note{};
};

/// The request changed nothing.
struct Refused {
  std::string reason{};
};

/// The workers that keep the others waiting at this shard.
struct Waiting {
  Array<std::int32_t> workers{};
};

/// A type's place in these lists is its number on the wire.
using Request =
    std::variant<Declare, Pull, Step, Meet, Leave, Probe, Abort, CheckpointRequest, Assign>;
using Reply = std::variant<Done, Rows, Met, Refused, Waiting, Abort, Found, SaveOpened, Progress>;

/// `peer` is the receiver on the way out and the sender on the way in: a shard's number or a
/// worker's rank. A reply repeats the `call` of its request.
template <class Body>
struct Envelope {
  int peer = 0;
  std::uint64_t call = 0;
  Body body{};
};

using Message = std::variant<Envelope<Request>, Envelope<Reply>>;

}  // namespace gradsum::ps
