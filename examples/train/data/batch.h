#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace gradsum::train {

/// Parsed examples: one worker's share of a step. Example i has the features from offsets[i] up to
/// offsets[i + 1].
struct Batch {
  std::vector<std::int64_t> ids;
  std::vector<float> values;
  /// Each is below Parser::fields().
  std::vector<std::uint32_t> fields;
  std::vector<std::size_t> offsets = {0};
  /// As Labels::parse gives them; 0 where a file has none.
  std::vector<double> labels;
  /// As Labels::weight gives them; 1 where a file has none.
  std::vector<float> weights;
  /// How many rows all workers have together, and where each example is among them.
  std::int64_t job_rows = 0;
  std::vector<std::uint32_t> places{};

  std::size_t size() const { return labels.size(); }

  void add_feature(std::uint32_t field, std::uint64_t id, float value) {
    ids.push_back(static_cast<std::int64_t>(id));
    values.push_back(value);
    fields.push_back(field);
  }

  void resize_features(std::size_t count) {
    ids.resize(count);
    values.resize(count);
    fields.resize(count);
  }

  void end_example(double label, float weight = 1) {
    offsets.push_back(ids.size());
    labels.push_back(label);
    weights.push_back(weight);
  }

  /// So that a row of weight 0 gives none of its features a place in the model.
  void drop_weightless() {
    if (std::ranges::count(weights, 0.0F) == 0) return;
    const Batch all = *this;
    clear();
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (all.weights[i] == 0) continue;
      for (std::size_t at = all.offsets[i]; at < all.offsets[i + 1]; ++at)
        add_feature(all.fields[at], static_cast<std::uint64_t>(all.ids[at]), all.values[at]);
      end_example(all.labels[i], all.weights[i]);
    }
  }

  void clear() {
    resize_features(0);
    offsets.resize(1);
    labels.clear();
    weights.clear();
  }
};

}  // namespace gradsum::train
