#pragma once

#include <gradsum/gradsum.h>

#include <queue>
#include <vector>

#include "examples/train/model.h"
#include "examples/train/settings.h"

namespace gradsum::train {

/// Embeddings of users and items, learnt from interactions alone:
///
///   score = <user, item> + the item's bias
///
/// Each step draws a few items at random, which stand for all that its users did not choose. It
/// borrows the worker and the settings.
class Ranker final : public Model {
 public:
  /// Negatives are drawn from `items`.
  Ranker(Worker& worker, const Settings& settings, std::vector<std::int64_t> items);

  void fetch(const Batch& batch) override;
  std::span<const float> forward(const Batch& batch) override;
  double backward(const Batch& batch) override;
  std::span<const float> score(const Batch& batch) override;
  std::vector<Table> tables() const override { return {factors_, biases_}; }

 private:
  struct Pulls {
    Tape tape = Tape();
    Value users;
    Value items;
    Value item_biases;
    Value negatives;
    Value negative_biases;
  };

  /// The users of a batch are its column 0, and the items its column 1.
  Tensor column(const Batch& batch, int number) const;

  Worker& worker_;
  const Settings& settings_;
  std::vector<std::int64_t> items_;
  Table factors_;
  Table biases_;
  std::queue<Pulls> fetched_;

  // Of the latest forward().
  Pulls pulls_;
  Value scores_;
  std::vector<float> host_scores_;
};

}  // namespace gradsum::train
