#include "ps/src/shard/shard.h"

#include <algorithm>

#include "core/src/fail.h"
#include "core/src/overloaded.h"

namespace gradsum::ps {

void Shard::handle(Envelope<Request> request, Outbox& outbox) {
  if (failure()) return;
  if (handling_of(request.body) != Handling::read) finish_pulls(true, outbox);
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
  settle(outbox);
  meter_.handled();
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
      [&](const Pull& one) {
        return postpone(request, {&one, 1}) ? Result() : pull(request.body);
      },
      [&](const Pulls& some) {
        return postpone(request, some.pulls) ? Result() : pull(request.body);
      },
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
      [&](const Redefine& redefine) {
        archivist_.interrupt();
        catalog_.redefine(redefine);
        if (redefine.trial) return;
        archivist_.note_redefinition();
        ++sender.assigns;
      },
      // The steps.
      [&](Step& step) { return steps_.take(worker, request.call, std::move(step), false); },
      [&](Leave& leave) { return steps_.take(worker, request.call, std::move(leave.last), true); },
      [&](Stage& stage) { steps_.stage(worker, std::move(stage)); },
      [&](const Commit&) { return steps_.commit(worker, request.call); },
      [&](Flush& flush) { return steps_.flush(worker, request.call, std::move(flush)); },
      // The workers.
      [&](const Meet&) { return hold(SIZE_MAX); },
      [&](const Probe&) { return coordinator_.missing(); }, [&](const Heartbeat&) {},
      [&](const Abort& abort) { fail(abort.reason); },
      [&](const Expel& expel) {
        WorkerState& expelled = coordinator_.member(expel.worker);
        expelled.expulsion = expelled.expulsion.value_or(expel.reason);
        return Expelled{expelled.steps};
      },
      [&](const Dismiss& dismiss) { steps_.dismiss(dismiss); },
      // Checkpoints and counters.
      [&](const CheckpointRequest& order) { return archive(order); },
      [&](const Saved& saved) { archivist_.note_saved(saved); },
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

bool Shard::postpone(Envelope<Request>& request, std::span<const Pull> pulls) {
  std::vector<RowStorage::Ticket> tickets;
  for (const Pull& each : pulls) {
    if (RowStorage::Ticket ticket = catalog_.prefetch(each)) tickets.push_back(std::move(ticket));
  }
  if (tickets.empty()) return false;
  slow_pulls_.push_back({std::move(request), std::move(tickets)});
  return true;
}

void Shard::finish_pulls(bool wait, Outbox& outbox) {
  slow_pulls_.remove_if([&](const SlowPull& slow) {
    const auto has_come = [](const RowStorage::Ticket& ticket) { return ticket(); };
    if (!wait && !std::ranges::all_of(slow.tickets, has_come)) return false;
    outbox.push_back({slow.request.peer, slow.request.call, pull(slow.request.body)});
    return true;
  });
}

Reply Shard::pull(const Request& request) try {
  if (const auto* one = std::get_if<Pull>(&request)) {
    Rows rows = catalog_.pull(*one);
    meter_.pulled(*one, rows);
    return rows;
  }
  const auto& some = std::get<Pulls>(request);
  RowSets rows = catalog_.pull(some);
  for (std::size_t i = 0; i < rows.sets.size(); ++i) meter_.pulled(some.pulls[i], rows.sets[i]);
  return rows;
} catch (const Error& error) {
  return Refused{error.what()};
}

Reply Shard::archive(const CheckpointRequest& request) try {
  Reply reply = archivist_.handle(request);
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
  }
  if (finished()) steps_.apply_last();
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
    catalog_.declare(std::get<Declare>(first));
    return Declared{options_.reserves, options_.saves_at_end};
  } catch (const std::exception& error) {
    return Refused{error.what()};
  }
}

}  // namespace gradsum::ps
