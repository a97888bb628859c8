#pragma once

#include <gradsum/gradsum.h>

#include <optional>
#include <vector>

#include "examples/train/model.h"
#include "examples/train/settings.h"

namespace gradsum::train {

struct Popularity {
  std::int64_t item = 0;
  /// Of all its rows together.
  double weight = 0;
};

/// Embeddings of users and items, learnt from interactions alone. A pair's score is the dot product
/// of its two vectors. Each row draws its own score toward 1, and its user's scores for all items
/// toward 0, as in Hu, Koren and Volinsky (2008); a sample of negatives stands for all items. It
/// borrows the worker and the settings.
class Ranker final : public Model {
 public:
  /// Negatives are drawn from `items`.
  Ranker(Worker& worker, const Settings& settings, const std::vector<Popularity>& items);

  void fetch(const Batch& batch) override;
  void prefetch(const Batch& batch) override;
  std::span<const float> forward(const Batch& batch) override;
  double backward(const Batch& batch) override;
  std::span<const float> score(const Batch& batch) override;
  Tensor stored_rows(std::span<const std::int64_t> ids) const override;
  std::vector<Table> tables() const override { return {users_, items_}; }

 private:
  struct Pulls {
    Tape tape = Tape();
    Value users;
    Value items;
    Value negatives;
    /// The share of all items that each negative stands for.
    Value shares;
  };

  /// The users of a batch are its column 0, and the items its column 1.
  Tensor column(const Batch& batch, int number) const;

  Worker& worker_;
  const Settings& settings_;
  Table users_;
  Table items_;
  std::vector<std::int64_t> item_ids_;
  /// Item i is drawn for a number from bounds_[i] up to bounds_[i + 1].
  std::vector<double> bounds_ = {0};
  std::optional<Pulls> fetched_;

  // Of the latest forward().
  Pulls pulls_;
  Value scores_;
  std::vector<float> host_scores_;
};

}  // namespace gradsum::train
