#include "ps/src/checkpoint/part.h"

#include <cstring>

#include "core/src/fail.h"
#include "kernels/src/update_rule.h"

namespace gradsum::ps {
namespace {

/// A tensor's source with one item of `bytes` for each row, which `copy(slot, out)` writes.
template <class Copy>
auto for_each_slot(const RowStore& rows, bool only_changed, std::size_t bytes, Copy copy) {
  return [&rows, only_changed, bytes, copy, slot = std::uint32_t{0}](
             std::size_t begin, std::size_t end, std::byte* out) mutable {
    for (std::size_t i = begin; i < end; ++i, out += bytes) {
      slot = only_changed ? rows.next_changed(slot) : slot + 1;
      copy(slot, out);
    }
  };
}

TensorSource floats_at(const float* first, std::string name, Sizes shape) {
  return {std::move(name), Element::float32, std::move(shape),
          [first](std::size_t begin, std::size_t end, std::byte* out) {
            std::memcpy(out, first + begin, (end - begin) * sizeof(float));
          },
          true};
}

void check_tensors(FileSystem& files, const std::string& path, const Manifest& manifest) {
  const TensorReader reader(files, path);
  for (const SavedVariable& variable : manifest.variables) {
    if (const auto* table = std::get_if<TableOptions>(&variable.declaration)) {
      [[maybe_unused]] const SavedRows rows(reader, *table);
    } else {
      [[maybe_unused]] const SavedElements elements(
          reader, std::get<ParameterOptions>(variable.declaration));
    }
  }
}

}  // namespace

void add_table(const TableOptions& table, const RowStore& rows, bool only_changed,
               std::vector<TensorSource>& tensors) {
  const std::uint64_t count = only_changed ? rows.changed_count() : rows.size();
  tensors.push_back({table.name + ".ids", Element::int64, Sizes{count},
                     for_each_slot(rows, only_changed, sizeof(std::int64_t),
                                   [&rows](std::uint32_t slot, std::byte* out) {
                                     const std::int64_t id = rows.id(slot);
                                     std::memcpy(out, &id, sizeof id);
                                   })});
  const auto add_columns = [&](const char* suffix, std::size_t first, std::size_t columns) {
    if (columns == 0) return;
    const std::size_t bytes = columns * sizeof(float);
    tensors.push_back({table.name + suffix, Element::float32, Sizes{count, columns},
                       for_each_slot(rows, only_changed, bytes,
                                     [&rows, first, bytes](std::uint32_t slot, std::byte* out) {
                                       std::memcpy(out, rows.row(slot) + first, bytes);
                                     })});
  };
  const auto width = static_cast<std::size_t>(table.dim);
  add_columns(".rows", 0, width);
  add_columns(".state", width, rows.row_floats() - width);
}

void add_parameter(const ParameterOptions& parameter, Range range, const float* values,
                   const float* state, std::vector<TensorSource>& tensors) {
  if (range.size() == 0) return;
  tensors.push_back({parameter.name + ".start", Element::int64, Sizes{1},
                     [start = range.begin](std::size_t, std::size_t, std::byte* out) {
                       std::memcpy(out, &start, sizeof start);
                     }});
  tensors.push_back(floats_at(values, parameter.name + ".values", {range.size()}));
  if (const std::size_t planes = planes_of(parameter) - 1; planes > 0) {
    tensors.push_back(floats_at(state, parameter.name + ".state", {planes, range.size()}));
  }
}

SavedRows::SavedRows(const TensorReader& file, const TableOptions& table)
    : file_(&file),
      width_(static_cast<std::size_t>(table.dim)),
      state_width_(gradsum::state_width(table.optimizer, width_)) {
  if (!file.has(table.name + ".ids")) return;
  size_ = file.length(table.name + ".ids");
  ids_ = file.locate(table.name + ".ids", Element::int64, {size_});
  rows_ = file.locate(table.name + ".rows", Element::float32, {size_, width_});
  if (state_width_ == 0) return;
  state_ = file.locate(table.name + ".state", Element::float32, {size_, state_width_});
}

void SavedRows::read_ids(std::size_t first, std::span<std::int64_t> out) const {
  file_->read(ids_, first, out);
}

void SavedRows::read_rows(std::size_t first, std::span<float> out) const {
  file_->read(rows_, first * width_, out);
}

void SavedRows::read_state(std::size_t first, std::span<float> out) const {
  file_->read(state_, first * state_width_, out);
}

SavedElements::SavedElements(const TensorReader& file, const ParameterOptions& parameter)
    : file_(&file) {
  const std::string& name = parameter.name;
  if (!file.has(name + ".start")) return;
  file.read(file.locate(name + ".start", Element::int64, {1}), 0, std::span(&range_.begin, 1));
  const std::uint64_t count = file.length(name + ".values");
  const auto elements = static_cast<std::uint64_t>(parameter.shape.elements());
  if (count > elements || range_.begin > elements - count) {
    fail("{:?} has values past the end of {}", file.path(), title_of(parameter));
  }
  range_.end = range_.begin + count;
  values_ = file.locate(name + ".values", Element::float32, {count});
  if (const std::size_t state = planes_of(parameter) - 1; state > 0) {
    state_ = file.locate(name + ".state", Element::float32, {state, count});
  }
}

void SavedElements::read(std::size_t plane, std::size_t first, std::span<float> out) const {
  const std::size_t skipped = plane == 0 ? 0 : (plane - 1) * range_.size();
  file_->read(plane == 0 ? values_ : state_, skipped + first - range_.begin, out);
}

void require_size(FileSystem& files, const std::string& path, const SavedFile& file) {
  if (const std::uint64_t bytes = files.open(path)->size(); bytes != file.bytes) {
    fail("{:?} is {}: expected {} bytes, got {}", path,
         bytes < file.bytes ? "cut short" : "too long", file.bytes, bytes);
  }
}

void plan_verification(FileSystem& files, const std::string& path, const Manifest& manifest,
                       const SavedFile& file, Work& work) {
  struct Reading {
    std::string path;
    std::unique_ptr<InputFile> input;
    Checksum checksum;
    std::vector<std::byte> buffer;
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
  work.add([&files, &manifest, reading, expected = file.checksum] {
    if (reading->checksum.value() != expected) {
      fail("{:?} does not match its checksum, so it has been altered", reading->path);
    }
    check_tensors(files, reading->path, manifest);
  });
}

}  // namespace gradsum::ps
