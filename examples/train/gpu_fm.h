#pragma once

#include <gradsum/gradsum.h>

#include <optional>
#include <vector>

#include "examples/train/data/problem.h"
#include "examples/train/model.h"
#include "examples/train/settings.h"

namespace gradsum::train {

/// The model of Fm, with the same table and bias, made of kernels in place of the processor's
/// loops. It borrows the problem and the settings.
class GpuFm final : public Model {
 public:
  GpuFm(Worker& worker, const Problem& problem, const Settings& settings);

  void fetch(const Batch& batch) override;
  void prefetch(const Batch& batch) override;
  std::span<const float> forward(const Batch& batch) override;
  double backward(const Batch& batch) override;
  std::span<const float> score(const Batch& batch) override;
  Tensor stored_rows(std::span<const std::int64_t> ids) const override {
    return table_.pull_stored(ids);
  }
  std::vector<Table> tables() const override { return {table_}; }
  std::vector<Parameter> parameters() const override { return {bias_}; }

 private:
  struct Pulls {
    Tape tape;
    Value bias;
    Lookup lookup;
    Future rows;
  };

  /// From `rows_`, on `tape_`.
  std::span<const float> compute(const Batch& batch, const Value& bias);

  const Labels& labels_;
  const Settings& settings_;
  Table table_;
  Parameter bias_;
  std::optional<Pulls> fetched_;
  std::optional<Lookup> ahead_;

  // Of the latest forward().
  std::optional<Lookup> lookup_;
  Tensor rows_;
  Tape tape_;
  Value factors_;
  Value weights_;
  Value scores_;
  std::vector<float> host_scores_;
};

}  // namespace gradsum::train
