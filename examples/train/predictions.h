#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "examples/train/data/file.h"

namespace gradsum::train {

struct Prediction {
  float value = 0;
  float weight = 1;
  double label = 0;
};

/// One pass's predictions, in a nameless file in the system's temporary folder.
class PredictionStore {
 public:
  PredictionStore();

  /// Forgets what it holds.
  void clear();
  void add(std::span<const Prediction> predictions);
  void for_each(const std::function<void(const Prediction&)>& visit);

 private:
  File file_;
  std::int64_t size_ = 0;
};

/// Throws Error if `path` is one of `inputs` or cannot be written. It changes nothing.
void check_predictions_path(const std::string& path, const std::vector<std::string>& inputs);

/// One number a line. A regular file appears whole or not at all.
void write_predictions(const std::string& path, PredictionStore& store);

}  // namespace gradsum::train
