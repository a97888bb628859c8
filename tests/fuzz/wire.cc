// An input is a byte that sets up a shard, and then frames as they travel. Their checksums are made
// to fit, and the requests among them go to the shard, from the worker that their call picks.
// Signals go to a replica.

#include <gradsum/core/error.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/src/hash.h"
#include "ps/src/protocol/codec.h"
#include "ps/src/replication/replica.h"
#include "tests/checkpoint/memory_files.h"
#include "tests/fuzz/jobs.h"
#include "tests/fuzz/target.h"

namespace gradsum::fuzz {
namespace {

using namespace ps;

std::string to_wire(const Frame& frame) {
  std::string text;
  const auto append = [&](std::span<const std::byte> bytes) {
    for (const std::byte byte : bytes) text += static_cast<char>(byte);
    text.resize(padded(text.size()));
  };
  append(encode_head(frame));
  for (const Bytes& array : frame.arrays) append(array.span());
  return text;
}

std::string to_wire(const Message& message) { return to_wire(encode(message)); }

/// A block of just that size, so that the sanitizer sees a read past it.
std::vector<std::byte> take(std::span<const std::byte>& rest, std::size_t bytes) {
  const std::span<const std::byte> taken = rest.first(std::min(bytes, rest.size()));
  rest = rest.subspan(taken.size());
  return {taken.begin(), taken.end()};
}

void set_checksum(std::span<std::byte> head) {
  constexpr std::size_t place = header_bytes - 8;
  std::uint64_t sum = 0;
  for (std::size_t at = 0; at + 8 <= head.size(); at += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, &head[at], 8);
    if (at != place) sum = mix(sum ^ word);
  }
  std::memcpy(&head[place], &sum, 8);
}

Frame take_frame(std::span<const std::byte>& rest) {
  std::vector<std::byte> bytes = take(rest, measure_head(rest));
  set_checksum(bytes);
  Head head = decode_head(bytes);
  const Bytes body(take(rest, head.body_bytes));
  return attach_body(std::move(head), body);
}

void serve(Shard& shard, Envelope<Request> request) {
  Shard::Outbox outbox;
  try {
    shard.handle(std::move(request), outbox);
  } catch (const Error& error) {
    require(false, (std::string("a shard answers and does not throw: ") + error.what()).c_str());
  }
  for (const Envelope<Reply>& reply : outbox) to_wire(reply);
}

void serve(Replica& replica, int worker, const Frame& frame) {
  Signal signal = decode_signal(frame);
  const int peer = std::holds_alternative<Record>(signal) ? Replica::incoming
                   : std::holds_alternative<Ack>(signal)  ? Replica::outgoing
                                                          : worker;
  replica.handle(peer, std::move(signal));
  for (const Replica::Output& output : std::exchange(replica.outputs(), {})) {
    if (output.signal) to_wire(encode_signal(*output.signal));
  }
}

/// What a worker asks of a primary, and what that sends to a replacement halfway through.
std::array<std::string, 2> replica_seeds(const std::vector<Request>& job) {
  std::array inputs = {std::string(1, '\0'), std::string(1, '\x10')};
  StateMachine machine(small_shard(std::make_shared<test::MemoryFiles>()));
  Feed feed(1, false, 64);
  std::uint64_t call = 0;
  for (const Request& request : job) {
    const Ask ask = {.call = ++call, .request = request};
    // Reads make no record, so not every call can be acknowledged.
    inputs[0] += to_wire(encode_signal(ask)) + to_wire(encode_signal(Ack{call / 2}));
    Shard::Outbox replies;
    feed.append(machine.lead(0, ask, replies), 0);
    if (call == 3) feed.link(machine);
    feed.acknowledge(feed.index());
    feed.fill(machine);
    for (const Record& record : feed.take_records()) inputs[1] += to_wire(encode_signal(record));
  }
  inputs[1] += to_wire(encode_signal(Report{1, true})) + to_wire(encode_signal(Vote{1}));
  return inputs;
}

std::string seed_of(char setup, int workers, const std::vector<Request>& requests) {
  std::string input(1, setup);
  for (const Request& request : requests) {
    for (int worker = 0; worker < workers; ++worker) {
      input +=
          to_wire(Envelope<Request>{.call = static_cast<std::uint64_t>(worker), .body = request});
    }
  }
  return input;
}

/// One of each kind, with nothing in it.
template <class... Kinds>
std::string blanks(const std::variant<Kinds...>& /*any*/) {
  return (to_wire(Envelope<std::variant<Kinds...>>{.body = Kinds{}}) + ...);
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> inputs = {'\0' + blanks(Request()), '\0' + blanks(Reply())};
  const Array<std::int64_t> one_id(std::vector<std::int64_t>{2});
  for (std::vector<Request> job : sample_jobs()) {
    inputs.push_back(seed_of(0, 1, job));
    for (const std::string& input : replica_seeds(job)) inputs.push_back(input);
    const Step step = std::get<Step>(job[2]);
    const Update& push = step.updates[0];
    const Step loose = {.updates = {push}, .consistency = {.async = true}};
    inputs.push_back(seed_of(4, 1, {job[0], loose, Flush{{push}}, ReadCounters{}, Leave{}}));
    inputs.push_back(seed_of(9, 2,
                             {job[0], Reserve{.ids = push.ids}, Stage{step}, Commit{},
                              Assign{.ids = push.ids, .rows = push.gradients}, Meet{"sum"}, Probe{},
                              Expel{.worker = 1}, Dismiss{1, 1}}));
    inputs.push_back(seed_of(0, 1,
                             {job[0], step, Redefine{.optimizer = Adam{}}, ReadRows{.ids = one_id},
                              ListIds{.from = 1}, Erase{.ids = one_id}, Pulls{{{.ids = one_id}}}}));
    inputs.push_back(seed_of(2, 3, {job[0], step, Pull{.ids = one_id}, Leave{{.number = 1}}}));
  }
  return inputs;
}

void consume(std::string_view input) {
  if (input.empty()) return;
  const auto setup = static_cast<unsigned char>(input[0]);
  ShardOptions options = small_shard(std::make_shared<test::MemoryFiles>());
  options.workers = 1 + setup % 4;
  options.shards = 1 + setup / 4 % 2;
  options.reserves = setup / 8 % 2 == 1;
  options.replica = setup / 16 % 2;
  Shard shard(options);
  Replica replica({.shard = options, .replicas = 2, .timeout = std::chrono::minutes(1)}, {});
  for (int worker = 0; worker < options.workers; ++worker) replica.connected(worker, true);
  replica.connected(Replica::outgoing, false);
  for (auto rest = std::as_bytes(std::span(input.substr(1))); !rest.empty();) {
    const Frame frame = take_frame(rest);
    const auto worker = static_cast<int>(frame.call % options.workers);
    if (frame.kind >= encode_signal(Ask{}).kind) {
      serve(replica, worker, frame);
      continue;
    }
    Message message = decode(frame, worker);
    const std::string again = to_wire(message);
    auto bytes = std::as_bytes(std::span(again));
    require(to_wire(decode(take_frame(bytes), 0)) == again, "a message survives the wire");
    if (auto* request = std::get_if<Envelope<Request>>(&message)) serve(shard, std::move(*request));
  }
}

}  // namespace gradsum::fuzz
