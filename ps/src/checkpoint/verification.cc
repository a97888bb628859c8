#include "ps/src/checkpoint/verification.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "core/src/fail.h"
#include "ps/src/checkpoint/part.h"

namespace gradsum::ps {
namespace {

/// The files of each save follow one another, shard by shard, and the checkpoint's own come last.
void require_all_files(const std::string& path, const Manifest& manifest) {
  const std::vector<SavedFile>& files = manifest.files;
  bool whole = !files.empty() && files.back().checkpoint == manifest.number &&
               files.back().shard == files.back().shards - 1;
  for (std::size_t i = 0; whole && i < files.size(); ++i) {
    const SavedFile& file = files[i];
    const SavedFile& before = files[std::max<std::size_t>(i, 1) - 1];
    if (i == 0 || before.shard == before.shards - 1) {
      whole = file.shard == 0 && (i == 0 || file.checkpoint > before.checkpoint);
    } else {
      whole = file.shard == before.shard + 1 && file.shards == before.shards &&
              file.checkpoint == before.checkpoint;
    }
  }
  if (!whole) fail("{:?} does not list the file of every shard", path);
}

/// What the checkpoint's own files have of one variable.
struct Holdings {
  /// Whether it is all of `variable`. An increment has only some of a table's rows.
  bool complete(const SavedVariable& variable, bool incremental) {
    const auto* parameter = std::get_if<ParameterOptions>(&variable.declaration);
    if (parameter == nullptr) return incremental || rows == variable.stored_rows;
    std::ranges::sort(ranges, {}, &Range::begin);
    std::size_t next = 0;
    for (const Range& range : ranges) {
      if (range.begin != next) return false;
      next = range.end;
    }
    return std::cmp_equal(next, parameter->shape.elements());
  }

  std::uint64_t rows = 0;
  std::vector<Range> ranges;
};

/// A load skips an id that is in another shard's file, and fails at one that an array lacks.
void plan_ids(const std::shared_ptr<const TensorReader>& reader, const SavedRows& saved,
              const TableOptions& table, const SavedFile& file, Work& work) {
  work.add(saved.size(), sizeof(std::int64_t), [=, &table](std::size_t begin, std::size_t end) {
    const SavedRows::Selected batch = saved.select(begin, end, {});
    for (const std::int64_t id : batch.ids) {
      if (shard_of(id, file.shards) != file.shard ||
          (table.rows && (id < 0 || id >= *table.rows))) {
        fail("{:?} has the id {}, which is not its shard's in {}", reader->path(), id,
             title_of(table));
      }
    }
  });
}

void plan_tensors(FileSystem& files, const std::string& path, const Manifest& manifest,
                  const SavedFile& file, Work& work) {
  const auto reader = std::make_shared<const TensorReader>(files, path);
  for (const SavedVariable& variable : manifest.variables) {
    if (const auto* table = std::get_if<TableOptions>(&variable.declaration)) {
      plan_ids(reader, SavedRows(*reader, *table), *table, file, work);
      plan_ids(reader, SavedRows(*reader, *table, SavedRows::Kind::counts), *table, file, work);
    }
  }
}

}  // namespace

void require_size(FileSystem& files, const std::string& path, const SavedFile& file) {
  if (const std::uint64_t bytes = files.open(path)->size(); bytes != file.bytes) {
    fail("{:?} is {}: expected {} bytes, got {}", path,
         bytes < file.bytes ? "cut short" : "too long", file.bytes, bytes);
  }
}

void require_complete(FileSystem& files, const std::string& path, const Manifest& manifest) {
  require_all_files(path, manifest);
  std::vector<Holdings> found(manifest.variables.size());
  for (const SavedFile& file : manifest.files) {
    if (file.checkpoint != manifest.number) continue;
    const TensorReader reader(files, path + "/" + manifest.path_of(file));
    for (std::size_t i = 0; i < found.size(); ++i) {
      const Declaration& declaration = manifest.variables[i].declaration;
      if (const auto* table = std::get_if<TableOptions>(&declaration)) {
        found[i].rows += SavedRows(reader, *table).size();
        continue;
      }
      const Range range = SavedElements(reader, std::get<ParameterOptions>(declaration)).range();
      if (range.size() > 0) found[i].ranges.push_back(range);
    }
  }
  const bool incremental = manifest.files.front().checkpoint != manifest.number;
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i].complete(manifest.variables[i], incremental)) continue;
    fail("{:?} lacks a part of {}", path, title_of(manifest.variables[i].declaration));
  }
}

void plan_verification(FileSystem& files, const std::string& path, const Manifest& manifest,
                       const SavedFile& file, Work& work) {
  struct Reading {
    std::string path;
    std::unique_ptr<InputFile> input;
    Checksum checksum;
    std::vector<std::byte> buffer;
    /// Planned once the checksum is right.
    Work tensors;
  };
  const auto reading = std::make_shared<Reading>();
  reading->path = path + "/" + manifest.path_of(file);
  require_size(files, reading->path, file);
  work.add(file.bytes, 1, [&files, reading](std::size_t begin, std::size_t end) {
    if (begin == 0) reading->input = files.open(reading->path);
    reading->buffer.resize(end - begin);
    reading->input->read(begin, reading->buffer);
    reading->checksum.add(reading->buffer);
  });
  work.add([&files, &manifest, reading, file] {
    if (reading->checksum.value() != file.checksum) {
      fail("{:?} does not match its checksum, so it has been altered", reading->path);
    }
    plan_tensors(files, reading->path, manifest, file, reading->tensors);
  });
  // The ids are at most the whole file, so they are done within as many slices again.
  work.add(file.bytes, 1, [reading](std::size_t begin, std::size_t end) {
    reading->tensors.advance(end - begin);
  });
  work.add([reading] { reading->tensors.finish(); });
}

void verify(FileSystem& files, const std::string& path, const Manifest& manifest) {
  Work work;
  for (const SavedFile& file : manifest.files) plan_verification(files, path, manifest, file, work);
  work.finish();
  require_complete(files, path, manifest);
}

}  // namespace gradsum::ps
