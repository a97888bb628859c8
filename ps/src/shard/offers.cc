#include "ps/src/shard/offers.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"

namespace gradsum::ps {

void Offers::take(int worker, std::uint64_t call, Offer offer) {
  const auto place = std::ranges::lower_bound(open_, worker, {}, &Envelope<Request>::peer);
  const bool is_open = place != open_.end() && place->peer == worker;
  if (offer.meet) {
    if (is_open) fail("shard: worker {} is already waiting for the others", worker);
    open_.insert(place, {worker, call, std::move(*offer.meet)});
  } else if (is_open) {
    is_declining_ = true;
    is_declined_.assign(is_declined_.size(), false);
  }
}

bool Offers::can_meet() const {
  const auto has_other_purpose = [&](const Envelope<Request>& each) {
    return std::get<Meet>(each.body).purpose != std::get<Meet>(open_[0].body).purpose;
  };
  return !is_declining_ && coordinator_.is_idle() &&
         (open_.size() < is_declined_.size() || std::ranges::none_of(open_, has_other_purpose));
}

void Offers::settle(Outbox& outbox) {
  if (open_.empty()) return;
  const bool meets = can_meet();
  if (meets && open_.size() < is_declined_.size()) return;
  const Reply reply = meets ? Reply(coordinator_.met(open_)) : Done{};
  for (const Envelope<Request>& each : open_) {
    outbox.push_back({each.peer, each.call, reply});
    is_declined_[each.peer] = true;
  }
  open_.clear();
  if (std::ranges::count(is_declined_, false) == 0) is_declining_ = false;
}

}  // namespace gradsum::ps
