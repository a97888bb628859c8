#include "ps/src/tcp/join.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/protocol/codec.h"
#include "ps/src/tcp/control.h"

namespace gradsum::ps {
namespace {

constexpr std::uint32_t server_shards_max = 1024;

struct Link {
  std::shared_ptr<Stream> stream;
  std::string name;
};

/// One for each shard. `ids` gets one entry for each server.
std::vector<Link> dial_all(Reactor& reactor, const JoinOptions& options, Patience& patience,
                           std::vector<std::uint64_t>& ids) {
  std::vector<Address> addresses;
  for (const std::string& server : options.servers) {
    addresses.push_back(parse_address(server, "connect"));
    if (addresses.back().port == 0) fail("connect: expected a port from 1, got {:?}", server);
  }
  std::vector<Link> links;
  for (const Address& address : addresses) {
    const std::string name = fmt::format("server {} ({})", ids.size(), to_string(address));
    const auto call = [&](std::uint32_t shard) {
      Dialled dialled = dial(reactor, address, options.credentials, static_cast<int>(shard),
                             options.worker, patience);
      links.push_back({std::move(dialled.stream), name});
      return dialled.server;
    };
    const ServerFacts server = call(0);
    if (const auto twin = std::ranges::find(ids, server.id); twin != ids.end()) {
      fail("connect: {} is listed twice, first as {}", name, options.servers[twin - ids.begin()]);
    }
    if (server.shards < 1 || server.shards > server_shards_max) {
      fail("connect: {} claims {} shards", name, server.shards);
    }
    for (std::uint32_t shard = 1; shard < server.shards; ++shard) {
      if (call(shard).id != server.id) fail("connect: {} leads to more than one server", name);
    }
    ids.push_back(server.id);
  }
  return links;
}

std::string reason_of(const Message& message) {
  const auto* reply = std::get_if<Envelope<Reply>>(&message);
  const auto* failed = reply != nullptr ? std::get_if<Abort>(&reply->body) : nullptr;
  return failed != nullptr ? failed->reason : "a server answered what was not asked";
}

/// Returns the job's id once the shard has seated this worker.
std::uint64_t take_seat(TcpTransport& transport, const Link& link, const control::Join& request,
                        Patience& patience) {
  const std::shared_ptr<Connection> connection = transport.wrap(link.stream);
  std::optional<std::uint64_t> id;
  std::optional<std::string> refusal;
  const auto answered = [&](const Frame& frame) {
    if (frame.kind != control::welcome) {
      refusal = fmt::format("{} refused: {}", link.name, reason_of(decode(frame, 0)));
      return connection->close();
    }
    id = frame.call;
    transport.add_shard(static_cast<int>(request.shard), connection, link.name);
  };
  const auto ended = [&](const std::string& trouble) {
    refusal = fmt::format("lost {}: {}", link.name, trouble.empty() ? "it has stopped" : trouble);
  };
  connection->listen({answered, ended});
  try {
    connection->send(control::encode_join(request));
    patience.wait(transport.reactor(), link.name + ", which is serving another job", [&] {
      // A shard that has seated this worker may fail the job meanwhile.
      if (const std::optional<Message> message = transport.receive()) refusal = reason_of(*message);
      return id || refusal;
    });
    if (refusal) fail("connect: {}", *refusal);
  } catch (...) {
    connection->close();
    throw;
  }
  return *id;
}

}  // namespace

std::vector<std::string> join_servers(TcpTransport& transport, const JoinOptions& options,
                                      Patience& patience) {
  std::vector<std::uint64_t> ids;
  const std::vector<Link> links = dial_all(transport.reactor(), options, patience, ids);
  control::Join request = {.name = fingerprint(std::as_bytes(std::span(options.name))),
                           .servers = fingerprint(std::as_bytes(std::span(ids))),
                           .workers = static_cast<std::uint32_t>(options.workers),
                           .shards = static_cast<std::uint32_t>(links.size()),
                           .slack = options.consistency.async
                                        ? -1
                                        : static_cast<std::int32_t>(options.consistency.slack)};
  // In order, so that of two jobs on the same servers the one that has the first shard gets all.
  std::vector<std::string> names;
  for (const Link& link : links) {
    request.id = take_seat(transport, link, request, patience);
    ++request.shard;
    names.push_back(link.name);
  }
  return names;
}

}  // namespace gradsum::ps
