#include "ps/src/server/mailbox.h"

#include "core/src/fail.h"

namespace gradsum::ps {

bool Mailbox::takes(const Request& request) {
  return std::holds_alternative<Post>(request) || std::holds_alternative<Collect>(request);
}

int Mailbox::partner_in(const Request& request) {
  const auto* post = std::get_if<Post>(&request);
  return post != nullptr ? post->to : std::get<Collect>(request).from;
}

void Mailbox::handle(Envelope<Request> request, Outbox& outbox) {
  const auto* post = std::get_if<Post>(&request.body);
  const int partner = partner_in(request.body);
  const auto key =
      post != nullptr ? std::pair(request.peer, partner) : std::pair(partner, request.peer);
  const auto queue = queues_.find(key);
  if (post != nullptr && post->bytes.size() > post_bytes_max) {
    fail("relay: expected at most {} bytes, got {}", post_bytes_max, post->bytes.size());
  }
  if (queue == queues_.end() || queue->second.front().body.index() == request.body.index()) {
    const std::size_t collects = queue == queues_.end() ? 0 : queue->second.size();
    if ((post != nullptr ? posts_[request.peer] : collects) == posts_max) {
      fail("relay: worker {} has {} pieces waiting already", request.peer, posts_max);
    }
    posts_[request.peer] += post != nullptr ? 1 : 0;
    queues_[key].push_back(std::move(request));
    return;
  }
  const Envelope<Request>& waiting = queue->second.front();
  const Envelope<Request>& sender = post != nullptr ? request : waiting;
  const Envelope<Request>& receiver = post != nullptr ? waiting : request;
  outbox.push_back({receiver.peer, receiver.call, Parcel{std::get<Post>(sender.body).bytes}});
  outbox.push_back({sender.peer, sender.call, Done{}});
  posts_[sender.peer] -= post != nullptr ? 0 : 1;
  queue->second.pop_front();
  if (queue->second.empty()) queues_.erase(queue);
}

void Mailbox::remove(int worker, Outbox& outbox) {
  std::erase_if(queues_, [&](const auto& queue) {
    if (queue.first.first != worker && queue.first.second != worker) return false;
    for (const Envelope<Request>& request : queue.second) {
      posts_[request.peer] -= std::holds_alternative<Post>(request.body) ? 1 : 0;
      outbox.push_back(
          {request.peer, request.call,
           Refused{fmt::format("collective: worker {} was dropped in the middle of it", worker)}});
    }
    return true;
  });
}

void Mailbox::describe(std::vector<Image>& images) const {
  for (const auto& [key, queue] : queues_) {
    for (const Envelope<Request>& request : queue) {
      images.emplace_back(HeldImage{request.peer, request.call, request.body});
    }
  }
}

}  // namespace gradsum::ps
