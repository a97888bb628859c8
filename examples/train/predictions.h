#pragma once

#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace gradsum::train {

struct Prediction {
  float value = 0;
  double label = 0;
};

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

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
