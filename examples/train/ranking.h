#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "examples/train/data/stream.h"
#include "examples/train/metrics.h"
#include "examples/train/ranker.h"

namespace gradsum::train {

/// Collective. The items that any worker's share of `interactions` has, ascending, and the total
/// weight of each one's rows.
std::vector<Popularity> count_items(Worker& worker, Stream interactions);

/// Judges a model by the ten items that it ranks highest for a user, among all that the user has
/// not had in training. It borrows the worker.
class Ranking {
 public:
  /// Collective. Of the users of `held_out`, it takes a seeded sample of up to `users_max`.
  Ranking(Worker& worker, const Stream& training, const Stream& held_out, std::size_t users_max);

  /// Collective. It counts the users that the model knows and that have a held-out item which is
  /// new to them, and is absent if there are none. The model's tables are its users and its items.
  std::optional<Quality> judge(const Model& model) const;

 private:
  struct User {
    std::int64_t id = 0;
    /// Ascending items: those of its training rows, and the others of its held-out rows.
    std::vector<std::int64_t> had{};
    std::vector<std::int64_t> wanted{};
  };
  class TopItems;

  Worker& worker_;
  /// This worker's share.
  std::vector<User> users_;
  /// The items of the training rows, the most popular first.
  std::vector<Popularity> popular_;
};

}  // namespace gradsum::train
