#include "ps/src/checkpoint/mapped_checkpoint.h"

#include <gradsum/core/error.h>

#include <filesystem>
#include <utility>

#include "ps/src/checkpoint/folder.h"
#include "ps/src/checkpoint/verification.h"

namespace gradsum::ps {
namespace {

void map_variables(FileSystem& disk, MappedCheckpoint& checkpoint) {
  const Manifest& manifest = checkpoint.manifest;
  const auto files = std::make_shared<std::vector<MappedTable::File>>();
  for (const SavedFile& file : manifest.files) {
    const std::string name = checkpoint.path + "/" + manifest.path_of(file);
    require_size(disk, name, file);
    const auto mapped = std::make_shared<const MappedFile>(name);
    files->push_back({{MappedFile::as_input(mapped), name}, mapped});
  }
  verify(disk, checkpoint.path, manifest);
  for (const SavedVariable& saved : manifest.variables) {
    if (const auto* table = std::get_if<TableOptions>(&saved.declaration)) {
      checkpoint.tables.push_back(std::make_shared<MappedTable>(*table, *files, manifest.now()));
      continue;
    }
    MappedParameter parameter = {std::get<ParameterOptions>(saved.declaration), files};
    for (std::size_t i = 0; i < files->size(); ++i) {
      if (manifest.files[i].checkpoint == manifest.number)
        parameter.parts.emplace_back((*files)[i].tensors, parameter.options);
    }
    checkpoint.parameters.push_back(std::make_shared<MappedParameter>(std::move(parameter)));
  }
}

}  // namespace

// A save or an erasure may replace the checkpoint that was the latest a moment ago. So it gives up
// only when the same one fails twice.
MappedCheckpoint map_latest(const std::string& folder) {
  const std::shared_ptr<FileSystem> disk = real_files();
  std::pair<std::string, std::uint64_t> failed;
  while (true) {
    const Folder::Latest latest = Folder(*disk, folder).require_latest();
    MappedCheckpoint checkpoint = {.path = std::filesystem::absolute(latest.path.value()),
                                   .manifest = {},
                                   .passed_over = latest.passed_over};
    try {
      checkpoint.manifest = read_manifest(*disk, checkpoint.path);
      map_variables(*disk, checkpoint);
      return checkpoint;
    } catch (const Error&) {
      const std::pair tried = {checkpoint.path, checkpoint.manifest.checksum};
      if (std::exchange(failed, tried) == tried) throw;
    }
  }
}

}  // namespace gradsum::ps
