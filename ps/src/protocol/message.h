#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <gradsum/ps/consistency.h>
#include <gradsum/ps/shard_counters.h>
#include "core/src/recycling.h"
#include "kernels/src/gpu/batch.h"
#include "ps/src/protocol/array.h"
#include "ps/src/protocol/checkpoint_messages.h"
#include "ps/src/protocol/declaration.h"

// What workers and shards say to each other. Between one worker and one shard, messages arrive in
// the order sent. codec.cc turns their members into bytes.

namespace gradsum::ps {

/// How a shard and its replicas treat a request. Each request states its own, beside its fields.
enum class Handling : std::uint8_t {
  /// It changes nothing, so it is not logged for the backup, and may be answered twice.
  read,
  /// Both replicas carry it out, exactly once.
  logged,
  /// The same, unless the primary refuses it for want of memory: then the backup only learns that.
  logged_if_done,
  /// It depends on the primary's disk or free memory, so the backup only learns the answer.
  local,
};

/// Answered by Declared or Refused, once every worker has sent one.
struct Declare {
  static constexpr Handling handling = Handling::logged;
  std::uint32_t table = 0;
  Declaration declaration{};
  /// Each shard then takes the `device` of its own process's worker. A table that has this number
  /// already is moved there.
  bool on_gpu = false;
};

/// A shard keeps the ids of each worker's latest few batches of a table, and where their rows are.
/// A later message can then name a batch in place of its ids, which are not looked up again. A
/// backup does not have them, so in a job that outlives faults the ids come too.
constexpr std::uint64_t batches_kept = 4;
/// A shard keeps no batch of which it has more, since its memory limit does not count them.
constexpr std::size_t batch_ids_max = std::size_t{1} << 17;

/// Some of the distinct ids that one shard has of a batch.
struct BatchPart {
  /// A worker numbers its batches of each table from 1. With 0 nothing is kept.
  std::uint64_t number = 0;

  std::uint32_t first = 0;
  std::uint32_t count = 0;
};

/// Where a shard has found the rows of a kept batch. It is not sent.
struct KeptSlots {
  /// As in RowStorage::read. They lie beside the message's ids, which keep them alive.
  std::span<std::uint32_t> slots{};
  /// They hold for as long as the table has this layout.
  std::shared_ptr<const void> layout{};
};

/// Answered at once by Rows. For a parameter there are no ids, and the shard's part comes back.
struct Pull {
  static constexpr Handling handling = Handling::read;
  std::uint32_t table = 0;
  Array<std::int64_t> ids{};
  /// Whether an id that has no row gets zeros, and not its first value.
  bool stored_only = false;
  /// The parts of a batch come in order.
  BatchPart batch{};
  /// Whether its rows are for later. Other pulls go first, and a refresh may follow.
  bool ahead = false;
  /// Makes it a refresh, which asks only for the rows that have changed since that version.
  std::optional<std::uint64_t> since{};
  KeptSlots kept{};
};

/// Answered at once by ListedIds.
struct ListIds {
  static constexpr Handling handling = Handling::read;
  std::uint32_t table = 0;
  /// 0, or the `next` of the reply before.
  std::uint64_t from = 0;
  /// The most that the reply has.
  std::uint32_t count = 1 << 16;
  bool with_rows = false;
};

/// Several pulls in one message. Answered at once by RowSets.
struct Pulls {
  static constexpr Handling handling = Handling::read;
  RecycledVector<Pull> pulls{};
};

/// Answered at once by StoredRows.
struct ReadRows {
  static constexpr Handling handling = Handling::read;
  std::uint32_t table = 0;
  Array<std::int64_t> ids{};
};

/// Answered at once by Done.
struct Assign {
  static constexpr Handling handling = Handling::logged_if_done;
  std::uint32_t table = 0;
  Array<std::int64_t> ids{};
  Array<float> rows{};
  /// Whether this piece ends the worker's assign.
  bool last = true;
  /// Whether each row's values are followed by its optimizer state.
  bool with_state = false;
};

/// Drops the rows, state and counts of distinct ids. Answered at once by Done.
struct Erase {
  static constexpr Handling handling = Handling::logged_if_done;
  std::uint32_t table = 0;
  Array<std::int64_t> ids{};
  /// As in Assign.
  bool last = true;
};

/// Gives a table another optimizer, whose state starts afresh. Answered at once by Done, or by
/// Refused if that state does not fit.
struct Redefine {
  static constexpr Handling handling = Handling::logged_if_done;
  std::uint32_t table = 0;
  Optimizer optimizer{};
  std::int64_t optimizer_steps = 0;
  /// With it, all rows are dropped and start from this.
  std::optional<Initializer> init{};
  /// It only asks whether the shard would refuse.
  bool trial = false;
  /// For `init`.
  std::uint64_t seed = 0;
};

/// One worker's step for one table on one shard. Ids are distinct. Every shard hears of a push,
/// with rows or not, so that all count the same optimizer steps.
struct Update {
  std::uint32_t table = 0;
  bool pushed = false;
  std::optional<double> lr{};
  Array<std::int64_t> ids{};
  Array<float> gradients{};
  /// In their place, with a 16-bit wire.
  Array<std::uint16_t> narrow{};
  /// With a min_count: how often each id was pushed, up to 65,535.
  Array<std::uint16_t> counts{};
  /// All settings of the table's optimizer from this step on. Its state stays.
  std::optional<Optimizer> optimizer{};
  /// The batch whose ids these are, if they are all of one.
  BatchPart batch{};
  /// Whether its ids and gradients are those of the table's latest Push.
  bool sent_early = false;
  KeptSlots kept{};
  /// In place of all workers' ids and gradients: their sum, which the worker of the shard's own
  /// process has made on its GPU. It is not sent.
  std::shared_ptr<const gpu::RowSums> on_gpu{};
};

using Updates = RecycledVector<Update>;

/// A gradient for a kept batch is being summed, so an idle shard may bring those rows and their
/// state into its processor's caches. It is not answered, nor used in a job that outlives faults.
struct Warm {
  static constexpr Handling handling = Handling::read;

  std::uint32_t table = 0;
  BatchPart batch{};
  /// In place of a batch: ids that will soon be pulled, whose rows the storage should bring near.
  Array<std::int64_t> ids{};
};

/// A large gradient that leaves as soon as it is summed. It counts only if the worker's next step
/// names it. It is not answered, nor used in a job that outlives faults.
struct Push {
  static constexpr Handling handling = Handling::read;

  Update update{};
};

/// Answered by Done, once that step of every worker is applied; under async, at once. Tables
/// ascend.
struct Step {
  static constexpr Handling handling = Handling::logged;
  std::uint64_t number = 0;
  Updates updates{};
  Consistency consistency{};
};

/// Opens a collective. Once every worker has sent one, it is answered by Met if all purposes are
/// the same, and otherwise by Refused. It may follow steps that are not answered yet.
struct Meet {
  static constexpr Handling handling = Handling::logged;
  std::string purpose{};
  std::int64_t count = 0;
  std::string note{};
};

/// A Meet that binds nobody, for work that has a slower way too. Answered by Met if all workers
/// offer the same, and otherwise by Done. Offers explains when. It is not used in a job that
/// outlives faults.
struct Offer {
  static constexpr Handling handling = Handling::read;
  /// Absent in a second one, which withdraws the first and is not answered itself.
  std::optional<Meet> meet{};
};

/// Answered at once by Done. Nothing waits for this worker from then on. Its last updates join the
/// others' next step.
struct Leave {
  static constexpr Handling handling = Handling::logged;
  Step last{};
};

/// Answered at once by Waiting.
struct Probe {
  static constexpr Handling handling = Handling::read;
};

/// Shows that the worker is alive. It is not answered.
struct Heartbeat {
  static constexpr Handling handling = Handling::read;
};

/// Takes back the declarations from `table` on, because some shard has refused one of them.
/// Answered at once by Done.
struct Retract {
  static constexpr Handling handling = Handling::logged;
  std::uint32_t table = 0;
};

/// A save of the tables as they are begins. Answered at once by Done.
struct SaveBegun {
  static constexpr Handling handling = Handling::logged;
  bool has_metadata = false;
};

/// That save has been published. Answered at once by Done.
struct Saved {
  static constexpr Handling handling = Handling::logged;
  bool has_metadata = false;
};

constexpr std::size_t reason_bytes_max = 16'384;

/// The job has failed. A shard passes it on to every worker.
struct Abort {
  static constexpr Handling handling = Handling::logged;
  std::string reason{};
  /// A shard's rows are gone, so a checkpoint is what remains. This flag is not sent.
  bool rows_lost = false;
};

/// Sets memory aside for the rows that a push will make, until that step is applied. Answered at
/// once by Done, or by Refused if they do not fit.
struct Reserve {
  static constexpr Handling handling = Handling::local;
  /// The `step` for an assign. No step is numbered so high, so none frees that room.
  static constexpr std::uint64_t for_assign = UINT64_MAX - 1;

  std::uint32_t table = 0;
  std::uint64_t step = 0;
  Array<std::int64_t> ids{};
  /// The worker's own number for the call that it belongs to.
  std::uint64_t ticket = 0;
};

/// Gives back what this worker has reserved with that ticket. Answered at once by Done.
struct Release {
  static constexpr Handling handling = Handling::local;
  std::uint64_t ticket = 0;
};

/// Gradients that a cache has held back, from steps that are applied. Answered by Done.
struct Flush {
  static constexpr Handling handling = Handling::logged;
  enum class When : std::uint8_t {
    /// At once and by themselves, which suits only an optimizer that is linear in them.
    now,
    /// They are answered at once, and join the next step or the next flush of all workers.
    later,
    /// Once every worker has sent such a flush, as one sum.
    together,
  };

  Updates updates{};
  When when = When::now;
};

/// Answered at once by ShardCounters.
struct ReadCounters {
  static constexpr Handling handling = Handling::read;
};

// Where workers may be dropped, or servers save what a job leaves, a step must count on all shards
// or on none, though its worker dies halfway through sending it. So it goes in two rounds. Once any
// shard has the Commit all have the Stage, and the step can be finished without that worker.

/// Answered at once by Done.
struct Stage {
  static constexpr Handling handling = Handling::logged;
  Step step{};
  bool leaving = false;
};

/// Answered as the staged Step or Leave would be.
struct Commit {
  static constexpr Handling handling = Handling::logged;
};

/// The shard listens to that worker no longer. Answered at once by Expelled.
struct Expel {
  static constexpr Handling handling = Handling::logged;
  std::int32_t worker = 0;
  std::string reason{};
};

/// Takes an expelled worker out of the job, with the most `steps` that any shard had of it.
/// Answered at once by Done.
struct Dismiss {
  static constexpr Handling handling = Handling::logged;
  std::int32_t worker = 0;
  std::uint64_t steps = 0;
};

struct Done {
  /// From the first shard, for a step: the learning rates by table, once any has been set.
  Array<double> rates{};
};

struct Declared {
  /// The shard's memory is limited, so pushes should reserve theirs.
  bool reserves = false;
  /// Its server saves the tables when the job ends, so all shards must be able to reach one step.
  bool saves_at_end = false;
  /// How often its server wants the job saved, or 0.
  std::uint64_t save_interval_ms = 0;
  /// The first shard's is the job's id in its checkpoints.
  std::uint64_t run = 0;
};

/// Each copy of a shard that a job ever has takes its versions from a stretch of this length.
constexpr std::uint64_t versions_of_copy = std::uint64_t{1} << 40;

struct Rows {
  Array<float> values{};
  /// In their place, with a 16-bit wire.
  Array<std::uint16_t> narrow{};
  /// For a refresh: which of the ids these rows are for, ascending.
  Array<std::uint32_t> changed{};
  /// Of the table on this replica, when the rows were read.
  std::uint64_t version = 0;
  /// They are the shard's own, and may only be read. This flag is not sent.
  bool lent = false;
};

/// In the order of the pulls.
struct RowSets {
  RecycledVector<Rows> sets{};
};

/// For each id its values, exactly whatever the wire, followed by its optimizer state.
struct StoredRows {
  Array<float> rows{};
  /// The optimizer's t.
  std::int64_t optimizer_steps = 0;
};

/// Some of the ids that have a row on this shard, in no order.
struct ListedIds {
  Array<std::int64_t> ids{};
  /// Where the list goes on, or 0 at its end. It means nothing to the shard's other replica.
  std::uint64_t next = 0;
  /// Their values, if those were asked for.
  Array<float> rows{};
};

/// The outcome of a meeting. Its members are all workers but the absent ones, in rank order. It
/// goes to each of them, so it is kept short.
struct Met {
  /// The workers that have left, ascending.
  Array<std::int32_t> absent{};
  /// Each member's count and note, up to the last that is not 0 or empty.
  Array<std::int64_t> counts{};
  std::vector<Array<char>> notes{};
};

/// The request changed nothing.
struct Refused {
  std::string reason{};
};

/// The workers that keep the others waiting at this shard.
struct Waiting {
  Array<std::int32_t> workers{};
  /// How many messages it has had from each of them. That number grows while a worker is alive.
  Array<std::uint64_t> messages{};
};

/// With call number 0: a worker is gone, and should be dropped. As the answer to a request: its
/// sender has been.
struct Lost {
  std::int32_t worker = 0;
  std::string reason{};
};

/// How many steps the worker has committed.
struct Expelled {
  std::uint64_t steps = 0;
};

/// A type's place in these lists is its number on the wire.
using Request =
    std::variant<Declare, Pull, Step, Meet, Leave, Probe, Abort, CheckpointRequest, Assign, Reserve,
                 Flush, ReadCounters, Stage, Commit, Expel, Dismiss, Heartbeat, Retract, Release,
                 Saved, Pulls, ReadRows, Redefine, ListIds, Push, Warm, Offer, Erase, SaveBegun>;
using Reply =
    std::variant<Done, Rows, Met, Refused, Waiting, Abort, Found, SaveOpened, Progress, Declared,
                 ShardCounters, Lost, Expelled, RowSets, StoredRows, ListedIds, SaveState>;

inline Handling handling_of(const Request& request) {
  return std::visit(
      []<class Body>(const Body& /*body*/) {
        if constexpr (std::is_same_v<Body, CheckpointRequest>) {
          return Handling::local;
        } else {
          return Body::handling;
        }
      },
      request);
}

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
