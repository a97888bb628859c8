#include "ps/src/mpi/mpi_transport.h"

#include <utility>

#include "core/src/fail.h"
#include "ps/src/protocol/codec.h"

namespace gradsum::ps {
namespace {

/// Open MPI sends up to 4 KiB over shared memory without a handshake.
constexpr std::size_t whole_frame_bytes_max = 4000;

int& peer_of(Message& message) {
  return std::visit([](auto& envelope) -> int& { return envelope.peer; }, message);
}

bool is_request(const Message& message) {
  return std::holds_alternative<Envelope<Request>>(message);
}

}  // namespace

MpiTransport::MpiTransport(MpiChannel channel, Roles roles, BufferPool buffers,
                           const std::shared_ptr<SharedMemory>& memory,
                           std::span<const std::size_t> hosts)
    : channel_(channel), roles_(roles), buffers_(std::move(buffers)) {
  for (int rank = 0; rank < std::ssize(hosts); ++rank) {
    if (rank == roles.rank || hosts[rank] != hosts[roles.rank]) continue;
    sharing_.try_emplace(rank, memory, true,
                         std::bind_front(&MpiTransport::send_frame, this, rank));
  }
}

void MpiTransport::send(Message message) {
  const int rank = is_request(message) ? roles_.rank_of_shard(peer_of(message)) : peer_of(message);
  // Only with no server ranks, where a rank's worker and shard have the same number.
  if (rank == roles_.rank) return local_.send(std::move(message));

  Frame frame = encode(message);
  if (const auto near = sharing_.find(rank); near != sharing_.end()) near->second.pack(frame);
  send_frame(rank, std::move(frame));
}

void MpiTransport::send_frame(int rank, Frame frame) {
  Outgoing& out = outgoing_.emplace_back(Outgoing{encode_head(frame), std::move(frame.arrays), {}});
  std::size_t total = out.head.size();
  for (const Bytes& array : out.arrays) total += padded(array.size());
  if (total <= std::min(whole_frame_bytes_max, channel_.chunk_bytes_max)) {
    for (const Bytes& array : out.arrays) {
      out.head.insert(out.head.end(), array.span().begin(), array.span().end());
      out.head.resize(padded(out.head.size()));
    }
    out.arrays.clear();
  }
  out.requests.send({channel_.comm, out.head.size()}, rank, Tag::head, out.head);
  for (const Bytes& array : out.arrays) out.requests.send(channel_, rank, Tag::body, array.span());
  ++frames_.sent;
}

void MpiTransport::reap() {
  while (!outgoing_.empty() && test(outgoing_.front().requests)) outgoing_.pop_front();
  if (!outgoing_.empty()) outgoing_.splice(outgoing_.end(), outgoing_, outgoing_.begin());
}

std::optional<Message> MpiTransport::receive() {
  reap();
  probe();
  // A round serves one message of each rank. This one's own comes last, so that the others can work
  // while this one does. If the rest of the round has nothing, a new one begins.
  const bool in_round = next_rank_ > 0;
  std::optional<Message> message = next_in_round();
  if (!message && in_round) message = next_in_round();
  return message;
}

std::optional<Message> MpiTransport::next_in_round() {
  for (auto entry = incoming_.lower_bound(next_rank_); entry != incoming_.end();) {
    const int rank = entry->first;
    RecycledList<Incoming>& queue = entry->second;
    try {
      std::optional<Frame> frame = advance(rank, queue.front());
      if (frame) queue.pop_front();
      entry = queue.empty() ? incoming_.erase(entry) : std::next(entry);
      if (!frame) continue;
      ++frames_.received;
      const auto near = sharing_.find(rank);
      if (near != sharing_.end() && !near->second.unpack(*frame)) continue;
      next_rank_ = rank + 1;
      return open(*frame, rank);
    } catch (const Error& error) {
      fail("receive from rank {}: {}", rank, error.what());
    }
  }
  next_rank_ = 0;
  return local_.receive();
}

bool MpiTransport::busy() const {
  return !outgoing_.empty() || !incoming_.empty() || local_.busy();
}

bool MpiTransport::test(MpiRequests& requests) {
  if (requests.advance()) ++progress_;
  return requests.done();
}

void MpiTransport::probe() {
  while (true) {
    int found = 0;
    MPI_Message matched = MPI_MESSAGE_NULL;
    MPI_Status status;
    check_mpi(MPI_Improbe(MPI_ANY_SOURCE, static_cast<int>(Tag::head), channel_.comm, &found,
                          &matched, &status),
              "MPI_Improbe");
    if (found == 0) return;
    int count = 0;
    check_mpi(MPI_Get_count(&status, MPI_BYTE, &count), "MPI_Get_count");
    const std::shared_ptr<std::byte> memory = buffers_.allocate(static_cast<std::size_t>(count));
    Incoming& incoming = incoming_[status.MPI_SOURCE].emplace_back();
    incoming.bytes = {memory, {memory.get(), static_cast<std::size_t>(count)}};
    check_mpi(MPI_Imrecv(memory.get(), count, MPI_BYTE, &matched, incoming.requests.add()),
              "MPI_Imrecv");
  }
}

std::optional<Frame> MpiTransport::advance(int rank, Incoming& incoming) {
  if (!test(incoming.requests)) return std::nullopt;
  if (incoming.head) return attach_body(std::move(*incoming.head), incoming.bytes);

  Head head = decode_head(incoming.bytes.span());
  if (incoming.bytes.size() > head.head_bytes || head.body_bytes == 0) {
    const Bytes body = incoming.bytes.part(head.head_bytes, incoming.bytes.size());
    return attach_body(std::move(head), body);
  }
  const std::shared_ptr<std::byte> memory = buffers_.allocate(head.body_bytes);
  incoming.bytes = {memory, {memory.get(), head.body_bytes}};
  std::byte* next = memory.get();
  for (const std::uint64_t size : head.array_bytes) {
    incoming.requests.receive(channel_, rank, Tag::body, {next, size});
    next += padded(size);
  }
  incoming.head = std::move(head);
  return advance(rank, incoming);
}

Message MpiTransport::open(const Frame& frame, int rank) const {
  Message message = decode(frame, rank);
  if (!is_request(message)) peer_of(message) = roles_.shard_of_rank(rank);
  return message;
}

}  // namespace gradsum::ps
