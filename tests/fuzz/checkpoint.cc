// An input is a manifest without its first line, and then the files that it lists, each after a
// mark. Sizes and checksums are made to fit, so that the parsing behind them is reached.

#include <fmt/format.h>

#include <cstring>

#include "ps/src/checkpoint/checksum.h"
#include "ps/src/checkpoint/export.h"
#include "ps/src/checkpoint/folder.h"
#include "ps/src/checkpoint/verification.h"
#include "tests/checkpoint/memory_files.h"
#include "tests/fuzz/jobs.h"
#include "tests/fuzz/target.h"

namespace gradsum::fuzz {
namespace {

using namespace ps;

constexpr std::string_view file_mark = "<file>";
/// Stands for the length of the safetensors header that it follows. A file without it is as it is.
constexpr std::string_view data_mark = "<data>";

std::uint64_t checksum_of(std::string_view text) {
  Checksum checksum;
  checksum.add(std::as_bytes(std::span(text)));
  return checksum.value();
}

std::string pack_file(const std::string& bytes) {
  std::uint64_t length = 0;
  std::memcpy(&length, bytes.data(), 8);
  return fmt::format("{}{}{}{}", file_mark, bytes.substr(8, length), data_mark,
                     bytes.substr(8 + length));
}

std::string unpack_file(std::string_view text) {
  if (text.find(data_mark) == std::string_view::npos) return std::string(text);
  const std::string_view header = take_until(text, data_mark);
  const std::uint64_t length = header.size();
  return fmt::format("{}{}{}", std::string_view(reinterpret_cast<const char*>(&length), 8), header,
                     text);
}

void write(FileSystem& files, const std::string& path, std::string_view text) {
  files.create(path)->append(std::as_bytes(std::span(text)));
}

/// Returns the checkpoint's path.
std::string unpack(std::string_view input, FileSystem& files) {
  const std::string_view rest = take_until(input, file_mark);
  Manifest manifest =
      parse_manifest(fmt::format(R"({{"xxh3": "{:016x}",{})", checksum_of(rest), rest), "input");
  const Folder folder(files, "/saves");
  const std::string path = folder.checkpoint(manifest.number);
  files.make_folder(path);
  for (SavedFile& file : manifest.files) {
    const std::string bytes = unpack_file(take_until(input, file_mark));
    file.bytes = bytes.size();
    file.checksum = checksum_of(bytes);
    files.make_folder(folder.checkpoint(file.checkpoint));
    write(files, path + "/" + manifest.path_of(file), bytes);
  }
  write(files, path + "/" + manifest_name, to_json(manifest));
  return path;
}

void finish(Shard& shard, CheckpointRequest request) {
  while (!std::get<Progress>(ask(shard, request)).done) request = NextSlice{};
}

void load(ShardOptions options, const std::string& path, const Manifest& manifest) {
  options.slice_bytes = 4096;
  Shard shard(std::move(options));
  std::uint32_t table = 0;
  for (const SavedVariable& variable : manifest.variables) {
    ask(shard, Declare{.table = table++, .declaration = variable.declaration});
  }
  finish(shard, VerifyPart{.path = path, .checksum = manifest.checksum});
  finish(shard, RestorePart{});
  // A step evicts by the ages that were loaded.
  Step step = {.number = manifest.step};
  for (std::uint32_t each = 0; each < table; ++each) {
    const Declaration& declaration = manifest.variables[each].declaration;
    if (std::holds_alternative<TableOptions>(declaration)) {
      step.updates.push_back({.table = each, .pushed = true});
    }
  }
  ask(shard, step);
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> inputs;
  for (const std::vector<Request>& job : sample_jobs()) {
    const auto files = std::make_shared<test::MemoryFiles>();
    Shard shard(small_shard(files));
    for (const Request& request : job) ask(shard, request);
    const Folder folder(*files, "/saves");
    for (const std::uint64_t number : folder.numbers()) {
      const std::string path = folder.checkpoint(number);
      const std::string text = read_text(*files, path + "/" + manifest_name);
      const Manifest manifest = parse_manifest(text, path);
      std::string& input = inputs.emplace_back(text.substr(text.find('\n')));
      for (const SavedFile& file : manifest.files) {
        input += pack_file(read_text(*files, path + "/" + manifest.path_of(file)));
      }
    }
  }
  return inputs;
}

void consume(std::string_view input) {
  const auto files = std::make_shared<test::MemoryFiles>();
  const std::string path = unpack(input, *files);
  const Manifest manifest = read_manifest(*files, path);
  // With two shards, rows and elements are dealt out anew.
  ShardOptions options = small_shard(files);
  options.shards = 1 + static_cast<int>(input.size() % 2);
  load(options, path, manifest);
  verify(*files, path, manifest);
  for (const SavedVariable& variable : manifest.variables) {
    export_variable(*files, path, manifest, variable.declaration, "/saves/exported");
  }
}

}  // namespace gradsum::fuzz
