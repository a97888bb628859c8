#include "tests/checkpoint/memory_files.h"

#include <gradsum/core/error.h>

#include <cstring>
#include <filesystem>

namespace gradsum::test {
namespace {

using Path = std::filesystem::path;

}  // namespace

class MemoryFiles::File final : public ps::OutputFile, public ps::InputFile {
 public:
  File(MemoryFiles& disk, std::shared_ptr<Node> node) : disk_(disk), node_(std::move(node)) {}

  void append(std::span<const std::byte> bytes) override {
    if (!disk_.before("write")) return;
    node_->bytes.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  void sync() override {
    if (disk_.before("sync")) node_->synced_bytes = node_->bytes.size();
  }
  std::uint64_t size() const override { return node_->bytes.size(); }
  /// As on a disk whose bits rot, a change does not show.
  std::uint64_t version() const override { return 0; }
  void read(std::uint64_t offset, std::span<std::byte> bytes) const override {
    if (offset + bytes.size() > size()) throw Error("a file ends early");
    if (!bytes.empty()) std::memcpy(bytes.data(), node_->bytes.data() + offset, bytes.size());
  }

 private:
  MemoryFiles& disk_;
  std::shared_ptr<Node> node_;
};

std::shared_ptr<MemoryFiles::Node> MemoryFiles::Node::survivor(Loss loss) const {
  auto copy = std::make_shared<Node>();
  copy->bytes = loss == Loss::nothing ? bytes : bytes.substr(0, synced_bytes);
  copy->synced_bytes = copy->bytes.size();
  for (const auto& [name, node] : loss == Loss::unsynced_bytes_and_names ? synced_names : names) {
    copy->names[name] = node->survivor(loss);
  }
  copy->synced_names = copy->names;
  return copy;
}

std::shared_ptr<MemoryFiles> MemoryFiles::after_crash(Loss loss) const {
  auto disk = std::make_shared<MemoryFiles>();
  disk->root_ = root_->survivor(loss);
  return disk;
}

std::shared_ptr<MemoryFiles::Node> MemoryFiles::find(const std::string& path) const {
  std::shared_ptr<Node> node = root_;
  for (const Path& part : ("/" / Path(path)).lexically_normal().relative_path()) {
    if (!node->names.contains(part)) return nullptr;
    node = node->names.at(part);
  }
  return node;
}

std::shared_ptr<MemoryFiles::Node> MemoryFiles::at(const std::string& path) const {
  std::shared_ptr<Node> node = find(path);
  if (!node) throw Error("there is no " + path);
  return node;
}

std::unique_ptr<ps::OutputFile> MemoryFiles::create(const std::string& path) {
  const auto node = std::make_shared<Node>();
  if (before("create")) at(Path(path).parent_path())->names[Path(path).filename()] = node;
  return std::make_unique<File>(*this, node);
}

std::unique_ptr<ps::InputFile> MemoryFiles::open(const std::string& path) {
  return std::make_unique<File>(*this, at(path));
}

std::vector<std::string> MemoryFiles::list(const std::string& folder) {
  std::vector<std::string> names;
  if (const std::shared_ptr<Node> node = find(folder)) {
    for (const auto& entry : node->names) names.push_back(entry.first);
  }
  return names;
}

void MemoryFiles::make_folder(const std::string& folder) {
  if (!before("make")) return;
  std::shared_ptr<Node> node = root_;
  for (const Path& part : ("/" / Path(folder)).lexically_normal().relative_path()) {
    if (!node->names.contains(part)) {
      node->synced_names[part] = node->names[part] = std::make_shared<Node>();
    }
    node = node->names[part];
  }
}

void MemoryFiles::sync_folder(const std::string& folder) {
  if (before("sync")) at(folder)->synced_names = at(folder)->names;
}

void MemoryFiles::rename(const std::string& from, const std::string& to) {
  if (!before("rename")) return;
  const std::shared_ptr<Node> node = at(from);
  at(Path(from).parent_path())->names.erase(Path(from).filename());
  at(Path(to).parent_path())->names[Path(to).filename()] = node;
}

void MemoryFiles::remove(const std::string& path) {
  if (!at(path)->names.empty()) throw Error(path + " is not empty");
  if (before("remove")) at(Path(path).parent_path())->names.erase(Path(path).filename());
}

}  // namespace gradsum::test
