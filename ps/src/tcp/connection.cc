#include "ps/src/tcp/connection.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/protocol/control.h"

namespace gradsum::ps {
namespace {

constexpr std::size_t staging_bytes = 8192;
/// Arrays that fit in this much with their head are copied behind it, to leave as one piece.
constexpr std::size_t joined_bytes_max = 2048;
/// What a queued piece costs besides its bytes.
constexpr std::size_t piece_overhead_bytes = 128;
constexpr auto closing_time = std::chrono::seconds(5);
constexpr std::array<std::byte, 8> zeros{};

}  // namespace

Connection::Connection(Reactor& reactor, std::shared_ptr<Stream> stream, BufferPool buffers,
                       ConnectionLimits limits, std::shared_ptr<void> held)
    : reactor_(reactor),
      stream_(std::move(stream)),
      buffers_(std::move(buffers)),
      limits_(limits),
      held_(std::move(held)),
      staging_(staging_bytes) {}

void Connection::share(std::shared_ptr<SharedMemory> memory) {
  sharing_.emplace(std::move(memory), stream_->within_host(),
                   [this](Frame frame) { send(std::move(frame)); });
}

void Connection::listen(Handlers handlers) {
  if (!std::exchange(handlers_, std::make_shared<const Handlers>(std::move(handlers)))) read();
}

void Connection::send(Frame frame, std::shared_ptr<void> held) {
  if (closing_ || write_ended_) return;
  if (sharing_) sharing_->pack(frame);
  const auto enqueue = [&](Bytes bytes) {
    if (bytes.size() == 0) return;
    backlog_bytes_ += bytes.size() + piece_overhead_bytes;
    queue_.push_back({std::move(bytes)});
  };
  RecycledVector<std::byte> head = encode_head(frame);
  auto array = frame.arrays.begin();
  for (; array != frame.arrays.end() && head.size() + array->size() <= joined_bytes_max; ++array) {
    head.insert(head.end(), array->span().begin(), array->span().end());
    head.resize(padded(head.size()));
  }
  enqueue({nullptr, head});
  queue_.back().head = std::move(head);
  for (; array != frame.arrays.end(); ++array) {
    const std::size_t padding = padded(array->size()) - array->size();
    enqueue(std::move(*array));
    enqueue({nullptr, std::span(zeros).first(padding)});
  }
  queue_.back().held = std::move(held);
  write();
}

void Connection::close() {
  if (closing_) return;
  life_check_ = nullptr;
  if (!handlers_) listen({});
  send({.kind = control::goodbye});
  closing_ = reactor_.after(closing_time, [this] { stream_->close(); });
  write();
}

void Connection::expect_life(Clock::duration timeout) {
  if (closing_) return;
  life_check_ = reactor_.after(timeout / checks_in_timeout, [this, timeout] {
    if (++silent_checks_ < checks_in_timeout) return expect_life(timeout);
    const std::shared_ptr<Connection> self = shared_from_this();
    end(fmt::format("it has been silent for {} ms",
                    std::chrono::duration_cast<std::chrono::milliseconds>(timeout).count()));
  });
}

void Connection::write() {
  while (!write_under_way_ && !queue_.empty()) {
    std::array<std::span<const std::byte>, Stream::pieces_max> spans;
    const std::size_t count = std::min(queue_.size(), spans.size());
    for (std::size_t i = 0; i < count; ++i) spans[i] = queue_[i].bytes.span();
    const Stream::Pieces pieces(spans.data(), count);
    if (const std::size_t bytes = stream_->try_write(pieces)) {
      written(bytes);
      continue;
    }
    write_under_way_ = true;
    const auto done = [this](const std::string& trouble, std::size_t bytes) {
      write_under_way_ = false;
      written(bytes);
      // With TLS every write comes here, and only more in the queue suggests a full socket.
      if (backlog_bytes_ > joined_bytes_max) peer_traffic_ += bytes;
      if (!trouble.empty()) {
        // The reader reports it, after the frames that may say why.
        write_ended_ = true;
        queue_.clear();
        backlog_bytes_ = 0;
      }
      write();
      if (std::exchange(paused_, false)) advance();
    };
    stream_->write_some(pieces, done, shared_from_this());
  }
  if (closing_ && queue_.empty() && !std::exchange(write_ended_, true)) stream_->end_writing();
}

void Connection::written(std::size_t bytes) {
  traffic_ += bytes;
  backlog_bytes_ -= bytes;
  while (bytes > 0) {
    Bytes& front = queue_.front().bytes;
    if (bytes < front.size()) {
      front = front.part(bytes, front.size());
      return;
    }
    bytes -= front.size();
    backlog_bytes_ -= piece_overhead_bytes;
    queue_.pop_front();
  }
}

void Connection::advance() {
  try {
    while (!closing_) {
      paused_ = backlog_bytes_ > limits_.backlog_bytes_max;
      if (paused_) return;
      if (!(head_ || take_head()) || !take_body()) break;
      const Bytes body(body_, {body_.get(), head_->body_bytes});
      Frame frame = attach_body(*std::exchange(head_, std::nullopt), body);
      body_ = nullptr;
      deliver(std::move(frame));
    }
  } catch (const std::exception& error) {
    end(error.what());
  }
  read();
}

void Connection::deliver(Frame frame) {
  if (frame.kind == control::goodbye) return end({});
  if (sharing_ && !sharing_->unpack(frame)) return;
  std::size_t borrowed_bytes = 0;
  for (const std::size_t place : frame.borrowed) borrowed_bytes += frame.arrays[place].size();
  require_fits(borrowed_bytes);
  std::shared_ptr(handlers_)->frame(std::move(frame));
}

void Connection::require_fits(std::size_t frame_bytes) const {
  if (frame_bytes <= limits_.frame_bytes_max) return;
  fail("frame: expected at most {} bytes, which is the server's --frame-bytes-max, got {}",
       limits_.frame_bytes_max, frame_bytes);
}

bool Connection::take_head() {
  const std::span<const std::byte> staged(staging_.data() + begin_, end_ - begin_);
  if (staged.size() < header_bytes) return false;
  const std::size_t head_bytes = measure_head(staged);
  if (staged.size() < head_bytes) {
    staging_.resize(std::max(staging_.size(), head_bytes));
    return false;
  }
  Head head = decode_head(staged);
  require_fits(head_bytes + head.body_bytes);
  begin_ += head_bytes;
  try {
    if (head.body_bytes > 0) body_ = buffers_.allocate(head.body_bytes);
  } catch (const std::exception&) {
    starved_ = true;
    fail("out of memory for a message of {} bytes", head.body_bytes);
  }
  body_filled_ = 0;
  head_ = std::move(head);
  return true;
}

bool Connection::take_body() {
  const std::size_t bytes = std::min(end_ - begin_, head_->body_bytes - body_filled_);
  std::copy_n(staging_.data() + begin_, bytes, body_.get() + body_filled_);
  begin_ += bytes;
  body_filled_ += bytes;
  return body_filled_ == head_->body_bytes;
}

void Connection::read() {
  if (read_ended_) return;
  if (closing_) {
    head_.reset();
    body_ = nullptr;
    begin_ = end_;
  }
  std::memmove(staging_.data(), staging_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  const std::span<std::byte> room =
      head_ ? std::span(body_.get(), head_->body_bytes).subspan(body_filled_)
            : std::span(staging_).subspan(end_);
  const auto done = [this](const std::string& trouble, std::size_t bytes) {
    traffic_ += bytes;
    peer_traffic_ += bytes;
    if (bytes > 0) silent_checks_ = 0;
    (head_ ? body_filled_ : end_) += bytes;
    if (trouble.empty()) return advance();
    read_ended_ = true;
    end(trouble);
  };
  stream_->read_some(room, done, shared_from_this());
}

void Connection::end(const std::string& trouble) {
  if (closing_) return;
  std::shared_ptr(handlers_)->end(trouble);
  close();
}

void hang_up(Reactor& reactor, std::vector<std::shared_ptr<Connection>> connections) {
  std::erase(connections, nullptr);
  for (const auto& connection : connections) connection->close();
  const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(1000);
  while (!std::ranges::all_of(connections, &Connection::closed) && Clock::now() < deadline) {
    reactor.wait(std::chrono::milliseconds(10));
  }
}

}  // namespace gradsum::ps
