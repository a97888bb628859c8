#include "examples/train/predictions.h"

#include <fmt/format.h>
#include <gradsum/core/error.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "examples/train/data/random.h"

namespace gradsum::train {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view store_name = "test predictions to a temporary file (TMPDIR)";

[[noreturn]] void fail_to_store() { fail_to_write(store_name); }

/// A device or a pipe, which a rename would replace instead of writing to.
bool is_special(const std::string& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

/// A new file beside its destination, removed unless it is published.
class Draft {
 public:
  explicit Draft(const std::string& path) : path_(path) {
    std::error_code error;
    destination_ = fs::weakly_canonical(path, error);
    if (error) throw Error(fmt::format("cannot write {}: {}", path, error.message()));
    // Named after its destination, so that the next run removes what a killed one has left.
    draft_ =
        destination_.parent_path() /
        fmt::format(".gradsum-train.{:016x}.tmp", hash_text(0, destination_.filename().string()));
    unlink(draft_.c_str());
    file_.reset(std::fopen(draft_.c_str(), "wx"));
    if (!file_) fail_to_write(path);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { unlink(draft_.c_str()); }

  std::FILE* file() const { return file_.get(); }

  void publish() const {
    std::error_code ignored;
    const fs::file_status old = fs::status(destination_, ignored);
    if (fs::exists(old)) fs::permissions(draft_, old.permissions(), ignored);
    if (fsync(fileno(file())) != 0 || std::rename(draft_.c_str(), destination_.c_str()) != 0) {
      fail_to_write(path_);
    }
  }

 private:
  std::string path_;
  fs::path destination_;
  fs::path draft_;
  File file_;
};

void write_lines(std::FILE* file, const std::string& path, PredictionStore& store) {
  if (file == nullptr) fail_to_write(path);
  store.for_each([&](const Prediction& prediction) {
    const std::string line = fmt::format("{}\n", prediction.value);
    if (std::fputs(line.c_str(), file) == EOF) fail_to_write(path);
  });
  if (std::fflush(file) != 0) fail_to_write(path);
}

}  // namespace

PredictionStore::PredictionStore() : file_(temporary_file(store_name)) {}

void PredictionStore::clear() {
  if (std::fseek(file_.get(), 0, SEEK_SET) != 0) fail_to_store();
  size_ = 0;
}

void PredictionStore::add(std::span<const Prediction> predictions) {
  if (std::fwrite(predictions.data(), predictions.size_bytes(), 1, file_.get()) != 1) {
    fail_to_store();
  }
  size_ += std::ssize(predictions);
}

void PredictionStore::for_each(const std::function<void(const Prediction&)>& visit) {
  if (std::fseek(file_.get(), 0, SEEK_SET) != 0) fail_to_store();
  for (std::int64_t i = 0; i < size_; ++i) {
    Prediction prediction;
    if (std::fread(&prediction, sizeof prediction, 1, file_.get()) != 1) fail_to_store();
    visit(prediction);
  }
}

void check_predictions_path(const std::string& path, const std::vector<std::string>& inputs) {
  std::error_code ignored;
  for (const std::string& input : inputs) {
    if (fs::equivalent(path, input, ignored)) {
      throw Error(fmt::format("--predictions would overwrite the input file {}", input));
    }
  }
  const fs::path full = fs::weakly_canonical(fs::absolute(path), ignored);
  if (fs::exists(full.parent_path() / "manifest.json", ignored) &&
      (full.filename() == "manifest.json" || full.extension() == ".safetensors")) {
    throw Error(
        fmt::format("--predictions would overwrite {}, which is part of a checkpoint", path));
  }
  if (path.ends_with('/') || fs::is_directory(path, ignored)) {
    throw Error(fmt::format("cannot write {}: it is a folder", path));
  }
  if (fs::exists(path, ignored) && access(path.c_str(), W_OK) != 0) fail_to_write(path);
  if (!is_special(path)) const Draft trial(path);
}

void write_predictions(const std::string& path, PredictionStore& store) {
  if (is_special(path)) {
    write_lines(File(std::fopen(path.c_str(), "w")).get(), path, store);
    return;
  }
  const Draft draft(path);
  write_lines(draft.file(), path, store);
  draft.publish();
}

}  // namespace gradsum::train
