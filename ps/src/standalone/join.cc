#include "ps/src/standalone/join.h"

#include <map>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/client/client.h"
#include "ps/src/replication/pairing.h"
#include "ps/src/standalone/line.h"

namespace gradsum::ps {
namespace {

constexpr std::uint32_t server_shards_max = 1024;

struct Remote {
  Address address;
  std::string name;
  ServerFacts facts{};
};

std::vector<Remote> survey(Reactor& reactor, const JoinOptions& options, Deadline& deadline) {
  std::vector<Remote> remotes;
  for (const std::string& server : options.servers) {
    const Address address = parse_address(server, "connect");
    if (address.port == 0) fail("connect: expected a port from 1, got {:?}", server);
    if (server.size() >= sizeof control::Join::Place::address) {
      fail("connect: the address {:?} is too long", server);
    }
    remotes.push_back({address, fmt::format("server {} ({})", remotes.size(), to_string(address))});
  }
  if (std::ssize(remotes) < options.replicas) {
    fail("connect: replicas={} needs at least as many servers, got {}", options.replicas,
         remotes.size());
  }
  for (Remote& remote : remotes) {
    const Dialled dialled =
        dial(reactor, remote.address, options.credentials, 0, options.worker, deadline);
    for (const Remote& twin : std::span(remotes.data(), &remote)) {
      if (twin.facts.id != dialled.server.id) continue;
      fail("connect: {} is listed twice, first as {}", remote.name, to_string(twin.address));
    }
    if (dialled.server.shards < 1 || dialled.server.shards > server_shards_max) {
      fail("connect: {} claims {} shards", remote.name, dialled.server.shards);
    }
    remote.facts = dialled.server;
    // A server does not keep a caller that asks for no job, and this one's turn may be far off.
    dialled.stream->close();
  }
  return remotes;
}

/// A server, and one of its shards' threads.
using Thread = std::pair<int, std::uint32_t>;

/// The threads of each shard's replicas.
std::vector<std::vector<Thread>> place_shards(const std::vector<Remote>& remotes, int replicas) {
  std::vector<std::string> hosts;
  hosts.reserve(remotes.size());
  for (const Remote& remote : remotes) hosts.push_back(remote.address.host);
  const std::vector<int> partners = pair_servers(hosts);
  std::vector<std::vector<Thread>> shards;
  for (int server = 0; server < std::ssize(remotes); ++server) {
    for (std::uint32_t thread = 0; thread < remotes[server].facts.shards; ++thread) {
      shards.push_back({{server, thread}});
      if (replicas < 2) continue;
      shards.back().emplace_back(partners[server], thread % remotes[partners[server]].facts.shards);
    }
  }
  return shards;
}

control::Join describe(const JoinOptions& options, const std::vector<Remote>& remotes) {
  std::vector<std::uint64_t> ids;
  ids.reserve(remotes.size());
  for (const Remote& remote : remotes) ids.push_back(remote.facts.id);
  const Consistency consistency = options.consistency;
  return {.name = fingerprint(std::as_bytes(std::span(options.name))),
          .servers = fingerprint(std::as_bytes(std::span(ids))),
          .workers = static_cast<std::uint32_t>(options.workers),
          .slack = consistency.async ? -1 : static_cast<std::int32_t>(consistency.slack),
          .replicas = static_cast<std::uint32_t>(options.replicas),
          .drops_workers = options.drops_workers ? 1U : 0U,
          .timeout_ms = static_cast<std::uint64_t>(options.timeout.count())};
}

std::optional<std::string> failure_of(MessageTransport& transport) {
  const std::optional<Message> message = transport.receive();
  if (!message) return std::nullopt;
  const auto* reply = std::get_if<Envelope<Reply>>(&*message);
  const auto* failed = reply != nullptr ? std::get_if<Abort>(&reply->body) : nullptr;
  // Whatever else has come is said again.
  return failed != nullptr ? std::optional(failed->reason) : std::nullopt;
}

}  // namespace

std::vector<Destination> find_destinations(Reactor& reactor, const JoinOptions& options,
                                           Deadline& deadline) {
  const std::vector<Remote> remotes = survey(reactor, options, deadline);
  const std::vector<std::vector<Thread>> shards = place_shards(remotes, options.replicas);
  std::map<Thread, std::uint32_t> sharers;
  for (const std::vector<Thread>& threads : shards) {
    for (const Thread& thread : threads) ++sharers[thread];
  }
  control::Join request = describe(options, remotes);
  request.shards = static_cast<std::uint32_t>(shards.size());
  std::vector<Destination> destinations;
  for (const std::vector<Thread>& threads : shards) {
    for (std::size_t replica = 0; std::cmp_less(replica, options.replicas); ++replica) {
      control::Join::Place& place = request.places.at(replica);
      place = {threads[replica].second, sharers[threads[replica]]};
      options.servers[threads[replica].first].copy(place.address.data(), place.address.size());
    }
    for (request.replica = 0; request.replica < threads.size(); ++request.replica) {
      const auto [server, thread] = threads[request.replica];
      const Remote& remote = remotes[server];
      destinations.push_back(
          {remote.name, remote.address, remote.facts.id, static_cast<int>(thread), request});
    }
    ++request.shard;
  }
  return destinations;
}

// In order, so that of two jobs on the same servers the one that has the first shard gets all.
void take_seats(Reactor& reactor, const BufferPool& buffers, MessageTransport& transport,
                const JoinOptions& options, std::vector<Destination>& destinations,
                Deadline& deadline, const Seated& seated) {
  std::uint64_t id = 0;
  int shards_seated = 0;
  // The servers that have seated this worker must not take its wait for the others for silence.
  Subscription next_beat;
  const std::function<void()> beat = [&] {
    for (int shard = 0; shard < shards_seated; ++shard) {
      transport.send(Envelope<Request>{.peer = shard, .body = Heartbeat{}});
    }
    next_beat = reactor.after(heartbeat_interval(options.timeout), beat);
  };
  beat();
  for (Destination& destination : destinations) {
    const std::string& name = destination.name;
    const Dialled dialled = dial(reactor, destination.address, options.credentials,
                                 destination.thread, options.worker, deadline);
    if (dialled.server.id != destination.server_id) {
      fail("connect: {} leads to more than one server, or has just been restarted", name);
    }
    const auto connection = std::make_shared<Connection>(reactor, dialled.stream, buffers);
    bool welcomed = false;
    std::optional<std::string> refusal;
    const auto answered = [&](const Frame& frame) {
      if (frame.kind == control::saving) return deadline.renew();
      if (frame.kind != control::welcome) {
        refusal = fmt::format("{} refused: {}", name, refusal_in(frame));
        return connection->close();
      }
      welcomed = true;
      destination.request.id = id = frame.call;
      shards_seated = static_cast<int>(destination.request.shard) + 1;
      seated(destination, connection);
    };
    const auto ended = [&](const std::string& trouble) {
      refusal = fmt::format("lost {}: {}", name, trouble.empty() ? "it has stopped" : trouble);
    };
    connection->listen({answered, ended});
    try {
      destination.request.id = id;
      connection->send(control::encode_join(destination.request));
      deadline.wait(reactor, name + ", which is serving another job", [&] {
        if (std::optional<std::string> failure = failure_of(transport))
          refusal = std::move(failure);
        return welcomed || refusal;
      });
      if (refusal) fail("connect: {}", *refusal);
    } catch (...) {
      connection->close();
      throw;
    }
  }
}

}  // namespace gradsum::ps
