#include "examples/train/ranking.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "examples/train/data/feeder.h"
#include "examples/train/data/gather.h"

namespace gradsum::train {
namespace {

using Ids = std::vector<std::int64_t>;
/// A user and an item.
using Interaction = std::array<std::int64_t, 2>;

constexpr std::size_t reported_length = 10;
/// The NDCG of a longer list is steadier from epoch to epoch, so that decides when to stop.
constexpr std::size_t list_length = 100;

/// Calls `visit` with the user, the item and the weight of this worker's rows that count.
template <class Visit>
void for_each_interaction(const Worker& worker, Stream rows, const Visit& visit) {
  rows.start(std::nullopt);
  Feeder feeder(rows, 1 << 14, worker.pool().size());
  for (Batch batch; feeder.next(batch);) {
    for (std::size_t i = 0; i < batch.size(); ++i) {
      if (batch.weights[i] > 0) visit(batch.ids[2 * i], batch.ids[2 * i + 1], batch.weights[i]);
    }
  }
}

/// Collective. The distinct interactions of the users that are `wanted`, in order.
template <class Wanted>
std::vector<Interaction> gather_interactions(Worker& worker, const Stream& rows,
                                             const Wanted& wanted) {
  std::vector<Interaction> all;
  for_each_interaction(worker, rows, [&](std::int64_t user, std::int64_t item, float /*weight*/) {
    if (wanted(user)) all.push_back({user, item});
  });
  all = gather_all(worker, std::move(all));
  std::ranges::sort(all);
  all.erase(std::ranges::unique(all).begin(), all.end());
  return all;
}

Ids items_of(const std::vector<Interaction>& all, std::int64_t user) {
  Ids items;
  for (auto at = std::ranges::lower_bound(all, Interaction{user, INT64_MIN});
       at != all.end() && (*at)[0] == user; ++at) {
    items.push_back((*at)[1]);
  }
  return items;
}

}  // namespace

/// The best items that have been offered for one user. Among equals, the earlier stays ahead.
class Ranking::TopItems {
 public:
  explicit TopItems(const User& user) : user_(&user) {}

  bool full() const { return best_.size() == list_length; }

  void offer(std::int64_t item, float score) {
    if (score <= lowest_ || std::ranges::binary_search(user_->had, item)) return;
    if (full()) best_.pop_back();
    best_.insert(std::ranges::upper_bound(best_, score, std::greater(), &Entry::score),
                 {.score = score, .item = item});
    if (full()) lowest_ = best_.back().score;
  }

  double recall() const {
    const std::span top = std::span(best_).first(std::min(best_.size(), reported_length));
    const auto hits =
        std::ranges::count_if(top, [&](const Entry& entry) { return is_wanted(entry); });
    return static_cast<double>(hits) / static_cast<double>(user_->wanted.size());
  }

  double ndcg(std::size_t length) const {
    double gain = 0;
    double best_gain = 0;
    for (std::size_t place = 0; place < length; ++place) {
      const double discount = 1 / std::log2(static_cast<double>(place + 2));
      if (place < user_->wanted.size()) best_gain += discount;
      if (place < best_.size() && is_wanted(best_[place])) gain += discount;
    }
    return gain / best_gain;
  }

 private:
  struct Entry {
    float score;
    std::int64_t item;
  };

  bool is_wanted(const Entry& entry) const {
    return std::ranges::binary_search(user_->wanted, entry.item);
  }

  const User* user_;
  std::vector<Entry> best_;
  float lowest_ = -std::numeric_limits<float>::infinity();
};

std::vector<Popularity> count_items(Worker& worker, Stream interactions) {
  std::unordered_map<std::int64_t, double> totals;
  for_each_interaction(
      worker, std::move(interactions),
      [&](std::int64_t /*user*/, std::int64_t item, float weight) { totals[item] += weight; });
  Ids items;
  std::vector<double> weights;
  for (const auto& [item, weight] : totals) {
    items.push_back(item);
    weights.push_back(weight);
  }
  const IndexedSlices all = worker.allreduce(
      IndexedSlices(Tensor::from(items), Tensor::from(weights, {std::ssize(items), 1})));
  std::vector<Popularity> counts;
  for (std::int64_t i = 0; i < all.ids().size(); ++i) {
    counts.push_back({.item = all.ids().data<const std::int64_t>()[i],
                      .weight = all.values().data<const double>()[i]});
  }
  return counts;
}

Ranking::Ranking(Worker& worker, const Stream& training, const Stream& held_out,
                 std::size_t users_max)
    : worker_(worker) {
  // Ids are hashes, so a range of them is an even sample of the users.
  constexpr double rows_max = 1 << 22;
  const double share = rows_max / static_cast<double>(held_out.rows());
  const std::vector<Interaction> held = gather_interactions(
      worker, held_out,
      [&](std::int64_t user) { return to_unit(static_cast<std::uint64_t>(user)) < share; });
  Ids ids;
  for (const auto& [user, item] : held) {
    if (ids.size() < users_max && (ids.empty() || ids.back() != user)) ids.push_back(user);
  }
  const std::vector<Interaction> had = gather_interactions(
      worker, training, [&](std::int64_t user) { return std::ranges::binary_search(ids, user); });
  for (auto i = static_cast<std::size_t>(worker.rank()); i < ids.size(); i += worker.size()) {
    User user{.id = ids[i], .had = items_of(had, ids[i])};
    std::ranges::set_difference(items_of(held, user.id), user.had, std::back_inserter(user.wanted));
    if (!user.wanted.empty()) users_.push_back(std::move(user));
  }

  popular_ = count_items(worker, training);
  std::ranges::stable_sort(popular_, std::greater(), &Popularity::weight);
}

std::optional<Quality> Ranking::judge(const Model& model) const {
  // Whoever goes on from here finds every worker's steps applied.
  static_cast<void>(worker_.allreduce(Tensor::zeros({1})));
  const std::vector<Table> tables = model.tables();
  const Table& item_table = tables.at(1);
  Ids user_ids;
  std::vector<TopItems> tops;
  for (const User& user : users_) {
    user_ids.push_back(user.id);
    tops.emplace_back(user);
  }
  std::vector<TopItems> baselines = tops;
  const Tensor user_rows = tables.at(0).pull_stored(user_ids);
  // They include the items of the data that the model went on from.
  const Ids items = item_table.stored_ids();
  const std::size_t block_items =
      std::clamp<std::size_t>((1 << 20) / (users_.size() + 1), 256, 1 << 14);
  for (std::size_t first = 0; first < items.size() && !users_.empty(); first += block_items) {
    const std::span block =
        std::span(items).subspan(first, std::min(block_items, items.size() - first));
    const Tensor scores = dot(user_rows, item_table.pull_stored(block).transpose());
    const auto* score = scores.data<const float>();
    for (TopItems& top : tops) {
      for (const std::int64_t item : block) top.offer(item, *score++);
    }
  }

  std::array<double, 6> sums{};
  const auto dim = static_cast<std::size_t>(item_table.options().dim);
  for (std::size_t i = 0; i < users_.size(); ++i) {
    const std::span row(user_rows.data<const float>() + i * dim, dim);
    if (std::ranges::all_of(row, [](float value) { return value == 0; })) continue;
    for (std::size_t place = 0; place < popular_.size() && !baselines[i].full(); ++place)
      baselines[i].offer(popular_[place].item, 0);
    const std::array<double, 6> own = {tops[i].recall(),
                                       tops[i].ndcg(reported_length),
                                       baselines[i].recall(),
                                       baselines[i].ndcg(reported_length),
                                       1,
                                       tops[i].ndcg(list_length)};
    std::ranges::transform(sums, own, sums.begin(), std::plus());
  }
  const std::vector<double> all =
      worker_.allreduce(Tensor::borrow(sums.data(), {6})).to_vector<double>();
  const double users = all[4];
  if (users == 0) return std::nullopt;
  const Ranks ranks{.recall = all[0] / users,
                    .ndcg = all[1] / users,
                    .popular_recall = all[2] / users,
                    .popular_ndcg = all[3] / users,
                    .users = static_cast<std::int64_t>(users)};
  return Quality{.loss = 1 - all[5] / users, .ranks = ranks};
}

}  // namespace gradsum::train
