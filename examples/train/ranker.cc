#include "examples/train/ranker.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "examples/train/data/random.h"

namespace gradsum::train {
namespace {

/// How much a user's scores for all items count in a row, beside that for the row's own item.
constexpr double others_weight = 100;

}  // namespace

Ranker::Ranker(Worker& worker, const Settings& settings, const std::vector<Popularity>& items)
    : worker_(worker),
      settings_(settings),
      users_(worker.table(settings.table("users", settings.dim))),
      items_(worker.table(settings.table("items", settings.dim))) {
  for (const auto& [item, weight] : items) {
    item_ids_.push_back(item);
    // Popular items have the largest scores, so drawing them more often steadies the sample.
    bounds_.push_back(bounds_.back() + std::sqrt(weight));
  }
}

Tensor Ranker::column(const Batch& batch, int number) const {
  const auto rows = static_cast<std::int64_t>(batch.size());
  return Tensor::from(batch.ids, {rows, 2})
      .slice(1, number, number + 1)
      .reshape({rows})
      .to(settings_.device);
}

void Ranker::fetch(const Batch& batch) {
  // All workers draw the same negatives, so that their number does not change what is learnt.
  Random random(hash_number(hash_text(settings_.seed, "negatives"),
                            static_cast<std::uint64_t>(worker_.steps())));
  const std::int64_t count = std::max<std::int64_t>(settings_.batch, 256);
  const double stride = bounds_.back() / static_cast<double>(count);
  std::vector<std::int64_t> negatives;
  std::vector<float> shares;
  for (std::int64_t i = 0; i < count; ++i) {
    const auto above = std::upper_bound(bounds_.begin() + 1, bounds_.end() - 1,
                                        (static_cast<double>(i) + random.unit()) * stride);
    negatives.push_back(item_ids_[above - bounds_.begin() - 1]);
    shares.push_back(static_cast<float>(stride / (above[0] - above[-1]) /
                                        static_cast<double>(item_ids_.size())));
  }

  const Tape tape;
  fetched_ = Pulls{
      .tape = tape,
      .users = tape.pull(users_, column(batch, 0)),  // (rows, dim)
      .items = tape.pull(items_, column(batch, 1)),
      .negatives = tape.pull(items_, Tensor::from(negatives).to(settings_.device)),  // (count, dim)
      .shares = tape.constant(Tensor::from(shares, {count, 1}).to(settings_.device))};
}

// The tape would not recognise ids on a GPU again.
void Ranker::prefetch(const Batch& batch) {
  if (settings_.device.is_cuda()) return;
  users_.prefetch(column(batch, 0));
  items_.prefetch(column(batch, 1));
}

std::span<const float> Ranker::forward(const Batch& /*batch*/) {
  pulls_ = std::exchange(fetched_, std::nullopt).value();
  scores_ = sum(pulls_.users * pulls_.items, 1);
  host_scores_ = scores_.tensor().to_vector<float>();
  return host_scores_;
}

double Ranker::backward(const Batch& batch) {
  const auto& [tape, users, items, negatives, shares] = pulls_;
  const Value weights = tape.constant(Tensor::from(batch.weights).to(settings_.device));

  // A user's mean squared score over all items is u' G u, so no pair with a negative is scored.
  const Value gram = dot(transpose(negatives), shares * negatives);  // (dim, dim)
  const Value others = sum(dot(users, gram) * users, 1);
  const Value misses = scores_ - 1;
  const Value loss = sum(weights * (misses * misses + others_weight * others));
  const Value penalty = sum(weights * sum(users * users + items * items, 1));
  tape.backward(loss + settings_.l2 / 2 * penalty);
  tape.push();
  return loss.tensor().to_vector<float>().front();
}

std::span<const float> Ranker::score(const Batch& batch) {
  const Tape tape;
  const Value users = tape.constant(users_.pull_stored(column(batch, 0)));
  const Value items = tape.constant(items_.pull_stored(column(batch, 1)));
  host_scores_ = sum(users * items, 1).tensor().to_vector<float>();
  return host_scores_;
}

Tensor Ranker::stored_rows(std::span<const std::int64_t> ids) const {
  // An id is a user's or an item's, and the other table has zeros for it.
  return side_by_side(add(users_.pull_stored(ids), items_.pull_stored(ids)),
                      Tensor::zeros({std::ssize(ids), 1}));
}

}  // namespace gradsum::train
