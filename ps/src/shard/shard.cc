#include "ps/src/shard/shard.h"

#include <algorithm>

#include "core/src/fail.h"
#include "core/src/hash.h"
#include "core/src/overloaded.h"
#include "core/src/parallel.h"

namespace gradsum::ps {
namespace {

/// A pull of fewer ids is not worth another thread's time.
constexpr std::size_t task_ids_min = 256;

/// For a Pull or Pulls.
std::span<Pull> pulls_in(Request& request) {
  if (auto* one = std::get_if<Pull>(&request)) return {one, 1};
  return std::get<Pulls>(request).pulls;
}

}  // namespace

void Shard::handle(Envelope<Request> request, Outbox& outbox) {
  if (handling_of(request.body) != Handling::read) finish_pulls(true, outbox);
  if (check_disk() || failure()) return;
  const std::size_t first = outbox.size();
  Envelope<Reply> reply = {.peer = request.peer, .call = request.call};
  try {
    ++coordinator_.member(request.peer).messages;
    if (std::holds_alternative<Heartbeat>(request.body)) return;
    if (std::optional<Reply> body = dispatch(request); body && !failure()) {
      reply.body = std::move(*body);
      outbox.push_back(std::move(reply));
    }
  } catch (const Error& error) {
    outbox.push_back({reply.peer, reply.call, Refused{error.what()}});
  }
  if (check_disk()) return outbox.resize(first);
  if (threads() > 1 && pulls_.size() >= threads()) finish_pulls(false, outbox);
  settle(outbox);
  meter_.handled();
}

bool Shard::check_disk() {
  const std::optional<std::string> trouble = catalog_.disk_failure();
  if (trouble)
    fail(fmt::format("the spill disk of server {} has failed: {}", options_.shard, *trouble));
  return trouble.has_value();
}

std::optional<Reply> Shard::dispatch(Envelope<Request>& request) {
  const int worker = request.peer;
  WorkerState& sender = coordinator_.member(worker);
  if (sender.expulsion) return Lost{worker, *sender.expulsion};
  // A worker that has left may still drop another, since there may be nobody else to do it. It
  // also probes, while the answer to its Leave waits for a backup.
  if (sender.left && !std::holds_alternative<Probe>(request.body) &&
      !std::holds_alternative<Expel>(request.body) &&
      !std::holds_alternative<Dismiss>(request.body)) {
    gradsum::fail("shard: worker {} is not in the job", worker);
  }
  using Result = std::optional<Reply>;
  const auto hold = [&](std::size_t steps_max) -> Result {
    coordinator_.require_turn(worker, steps_max);
    coordinator_.hold(std::move(request));
    return std::nullopt;
  };
  // Each returns the reply, or else is answered by Done.
  const Overloaded handlers = {
      // The tables.
      [&](const Pull&) { return open(request); }, [&](const Pulls&) { return open(request); },
      [&](const ReadRows& read) { return catalog_.read_rows(read); },
      [&](const ListIds& list) { return catalog_.list_ids(list); },
      [&](const Reserve& reserve) { catalog_.reserve(worker, reserve); },
      [&](const Release& release) { catalog_.release_ticket(worker, release.ticket); },
      [&](const Declare&) { return hold(0); },
      [&](const Retract& retract) {
        steps_.require_unused(retract.table);
        archivist_.interrupt();
        catalog_.retract(retract.table);
      },
      [&](const Assign& assign) {
        archivist_.interrupt();
        catalog_.assign(assign);
        archivist_.note_change();
        ++sender.assigns;
        sender.assigning = !assign.last;
      },
      [&](const Erase& erase) {
        archivist_.interrupt();
        catalog_.erase(erase);
        archivist_.note_redefinition();
        ++sender.assigns;
        sender.assigning = !erase.last;
      },
      [&](const Redefine& redefine) {
        archivist_.interrupt();
        catalog_.redefine(redefine);
        if (redefine.trial) return;
        archivist_.note_redefinition();
        ++sender.assigns;
      },
      // The steps.
      [&](const Warm& warm) -> Result {
        if (!has_pulls()) catalog_.warm(worker, warm);
        return std::nullopt;
      },
      [&](Push& push) -> Result {
        catalog_.take(worker, std::move(push));
        return std::nullopt;
      },
      [&](Step& step) { return steps_.take(worker, request.call, std::move(step), false); },
      [&](Leave& leave) { return steps_.take(worker, request.call, std::move(leave.last), true); },
      [&](Stage& stage) { steps_.stage(worker, std::move(stage)); },
      [&](const Commit&) { return steps_.commit(worker, request.call); },
      [&](Flush& flush) { return steps_.flush(worker, request.call, std::move(flush)); },
      // The workers.
      [&](const Meet&) { return hold(SIZE_MAX); },
      [&](Offer& offer) -> Result {
        offers_.take(worker, request.call, std::move(offer));
        return std::nullopt;
      },
      [&](const Probe&) { return coordinator_.missing(); }, [&](const Heartbeat&) {},
      [&](const Abort& abort) { fail(abort.reason); },
      [&](const Expel& expel) {
        WorkerState& expelled = coordinator_.member(expel.worker);
        expelled.expulsion = expelled.expulsion.value_or(expel.reason);
        return Expelled{expelled.steps};
      },
      [&](const Dismiss& dismiss) { steps_.dismiss(dismiss); },
      // Checkpoints and counters.
      [&](const CheckpointRequest& order) { return archive(worker, order); },
      [&](const SaveBegun& news) { archivist_.note(news); },
      [&](const Saved& news) { archivist_.note(news); },
      [&](const ReadCounters&) { return meter_.read(); }};
  return std::visit(
      [&](auto& body) -> Result {
        if constexpr (std::is_void_v<decltype(handlers(body))>) {
          handlers(body);
          return Done{};
        } else {
          return handlers(body);
        }
      },
      request.body);
}

std::optional<Reply> Shard::open(Envelope<Request>& request) {
  RecycledVector<RowStorage::Ticket> tickets;
  std::size_t ids = 0;
  bool ahead = false;
  for (Pull& each : pulls_in(request.body)) {
    if (RowStorage::Ticket ticket = catalog_.open(request.peer, each))
      tickets.push_back(std::move(ticket));
    ids += each.ids.size();
    ahead = each.ahead;
  }
  if (ahead || !tickets.empty() || (threads() > 1 && ids >= task_ids_min)) {
    (ahead ? pulls_ahead_ : pulls_).push_back({std::move(request), std::move(tickets)});
    return std::nullopt;
  }
  Reply reply = pull(request.body);
  count_pull(request.body, reply);
  return reply;
}

bool Shard::finish_pulls(bool wait, Outbox& outbox) {
  if (!has_pulls()) return false;
  RecycledVector<Request> ready;
  const std::size_t first = outbox.size();
  const auto has_come = [&](const RowStorage::Ticket& ticket) { return ticket(wait); };
  for (RecycledList<SlowPull>* queue : {&pulls_, &pulls_ahead_}) {
    for (auto slow = queue->begin(); slow != queue->end() && (wait || ready.size() < threads());) {
      if (!std::ranges::all_of(slow->tickets, has_come)) {
        ++slow;
        continue;
      }
      outbox.push_back({slow->request.peer, slow->request.call});
      ready.push_back(std::move(slow->request.body));
      slow = queue->erase(slow);
    }
  }
  parallel_for(options_.pool, ready.size(), 1, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) outbox[first + i].body = pull(ready[i]);
  });
  for (std::size_t i = 0; i < ready.size(); ++i) count_pull(ready[i], outbox[first + i].body);
  if (check_disk()) outbox.resize(first);
  return !ready.empty();
}

Reply Shard::pull(const Request& request) const try {
  if (const auto* one = std::get_if<Pull>(&request)) return catalog_.pull(*one);
  return catalog_.pull(std::get<Pulls>(request));
} catch (const std::exception& error) {
  return Refused{error.what()};
}

void Shard::count_pull(Request& request, const Reply& reply) {
  const std::span<const Pull> pulls = pulls_in(request);
  if (const auto* rows = std::get_if<Rows>(&reply)) meter_.pulled(pulls[0], *rows);
  const auto* several = std::get_if<RowSets>(&reply);
  for (std::size_t i = 0; several != nullptr && i < pulls.size(); ++i)
    meter_.pulled(pulls[i], several->sets[i]);
}

std::optional<Moment> Shard::moment() const {
  if (restoring() || steps_.torn_step()) return std::nullopt;
  const bool async = steps_.state().consistency.value_or(Consistency()).async;
  Moment moment = {
      .run = options_.run, .step = steps_applied(), .progress = async ? 0 : steps_applied()};
  moment.edition = mix(mix(options_.run) + history().loads) + catalog_.entries().size();
  moment.digest = history().loads;
  for (const WorkerState& each : coordinator_.members()) {
    // What a dropped worker has left of an assign stays as it is.
    if (each.assigning && !each.dismissed) return std::nullopt;
    moment.digest = mix(mix(moment.digest) + (each.dismissed ? 0 : each.assigns));
    if (!async) continue;
    moment.progress += each.steps;
    moment.digest += each.steps;
  }
  return moment;
}

Readers::Subject Shard::subject(bool job_has_ended) const {
  return {catalog_, moment(), job_has_ended || finished(),
          [this] {
            Description description;
            for (const Catalog::Entry& entry : catalog_.entries()) {
              if (is_replicated(entry.declaration)) continue;
              description.variables.push_back(
                  {entry.declaration, static_cast<std::uint64_t>(entry.usage().rows)});
            }
            return description;
          },
          failure().has_value()};
}

void Shard::note_progress() {
  if (const std::optional<Archivist::Armed>& armed = archivist_.armed()) {
    const bool async = steps_.state().consistency.value_or(Consistency()).async;
    if ((async ? state_of(armed->worker).steps : steps_applied()) > armed->request.after_step)
      archivist_.start_armed(moment());
  }
  if (!readers_.empty() && !is_ending_) readers_.review(subject(false));
}

Reply Shard::archive(int worker, const CheckpointRequest& request) try {
  const auto* opening = std::get_if<OpenSave>(&request);
  if (opening != nullptr && opening->periodic && worker != coordinator_.leader())
    return SaveOpened{.busy = true};
  Reply reply = archivist_.handle(worker, request);
  if (const std::optional<std::uint64_t> step = archivist_.take_restored_step())
    steps_.restart(*step);
  return reply;
} catch (const std::exception& error) {
  if (restoring())
    fail(fmt::format("server {} could not finish a load: {}", options_.shard, error.what()));
  return Refused{error.what()};
}

void Shard::settle(Outbox& outbox) {
  for (Coordinator::Round round; !(round = coordinator_.take_round()).empty();) {
    const Reply reply = answer(round);
    for (std::size_t i = 0; !failure() && i < round.size(); ++i)
      outbox.push_back({round[i].peer, round[i].call, reply});
    steps_.release_dismissed();
    offers_.note_round();
    note_progress();
  }
  if (!failure()) offers_.settle(outbox);
  if (finished()) steps_.apply_last();
  note_progress();
}

Reply Shard::answer(const Coordinator::Round& round) {
  const Request& first = round[0].body;
  if (std::holds_alternative<Step>(first)) return steps_.apply_round(round);
  if (std::holds_alternative<Flush>(first)) {
    steps_.apply_flushed();
    return Done{};
  }
  try {
    Coordinator::require_agreement(round);
    if (std::holds_alternative<Meet>(first)) return coordinator_.met(round);
    archivist_.interrupt();
    // Only the worker of its own process can name a GPU, and that one has the shard's number.
    const auto own = std::ranges::find(round, options_.shard, &Envelope<Request>::peer);
    catalog_.declare(std::get<Declare>(own != round.end() ? own->body : first));
    return Declared{options_.reserves, options_.saves_at_end, options_.save_interval_ms,
                    options_.run};
  } catch (const std::exception& error) {
    return Refused{error.what()};
  }
}

}  // namespace gradsum::ps
