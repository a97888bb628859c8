#pragma once

#include <cstdint>
#include <vector>

namespace gradsum::train {

/// Parsed examples. Example i has the features from offsets[i] up to offsets[i + 1].
struct Batch {
  std::vector<std::int64_t> ids;
  std::vector<float> values;
  /// Each is below Parser::fields().
  std::vector<std::uint32_t> fields;
  std::vector<std::size_t> offsets = {0};
  /// As Labels::parse gives them; 0 where a file has none.
  std::vector<double> labels;

  std::size_t size() const { return labels.size(); }

  void add_feature(std::uint32_t field, std::uint64_t id, float value) {
    ids.push_back(static_cast<std::int64_t>(id));
    values.push_back(value);
    fields.push_back(field);
  }

  void end_example(double label) {
    offsets.push_back(ids.size());
    labels.push_back(label);
  }

  void clear() {
    ids.clear();
    values.clear();
    fields.clear();
    offsets.resize(1);
    labels.clear();
  }
};

}  // namespace gradsum::train
