#include "ps/src/checkpoint/export.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <tuple>

#include "core/src/fail.h"
#include "ps/src/checkpoint/part.h"
#include "ps/src/checkpoint/verification.h"

namespace gradsum::ps {
namespace {

/// Where a row is saved.
struct Place {
  std::int64_t id;
  std::uint32_t file;
  std::uint32_t row;
};

std::span<float> as_floats(std::byte* bytes, std::size_t count) {
  return {reinterpret_cast<float*>(bytes), count};
}

/// The latest place of each id that has not expired, by ascending id.
std::vector<Place> sort_rows(const std::vector<SavedRows>& parts, std::uint64_t clock) {
  std::vector<Place> places;
  for (std::uint32_t file = 0; file < parts.size(); ++file) {
    parts[file].for_each({clock}, [&](std::int64_t id, std::size_t place) {
      places.push_back({id, file, static_cast<std::uint32_t>(place)});
    });
  }
  std::ranges::sort(places, [](const Place& a, const Place& b) {
    return std::tie(a.id, b.file) < std::tie(b.id, a.file);
  });
  const auto same_id = [](const Place& a, const Place& b) { return a.id == b.id; };
  places.erase(std::unique(places.begin(), places.end(), same_id), places.end());
  return places;
}

std::vector<TensorSource> sources(const TableOptions& table, const std::deque<TensorReader>& files,
                                  std::uint64_t clock) {
  std::vector<SavedRows> parts;
  parts.reserve(files.size());
  for (const TensorReader& file : files) parts.emplace_back(file, table);
  const auto places = std::make_shared<const std::vector<Place>>(sort_rows(parts, clock));
  const auto width = static_cast<std::size_t>(table.dim);
  const auto copy_ids = [places](std::size_t begin, std::size_t end, std::byte* out) {
    for (std::size_t i = begin; i < end; ++i, out += 8) std::memcpy(out, &(*places)[i].id, 8);
  };
  const auto copy_rows = [places, parts, width](std::size_t begin, std::size_t end,
                                                std::byte* out) {
    for (std::size_t i = begin; i < end; ++i, out += width * sizeof(float)) {
      parts[(*places)[i].file].read_values((*places)[i].row, as_floats(out, width));
    }
  };
  return {{"ids", Element::int64, {places->size()}, copy_ids},
          {"rows", Element::float32, {places->size(), width}, copy_rows}};
}

std::vector<TensorSource> sources(const ParameterOptions& parameter,
                                  const std::deque<TensorReader>& files, std::uint64_t /*clock*/) {
  std::vector<SavedElements> parts;
  parts.reserve(files.size());
  for (const TensorReader& file : files) parts.emplace_back(file, parameter);
  const auto copy = [parts](std::size_t begin, std::size_t end, std::byte* out) {
    read_values(parts, begin, as_floats(out, end - begin));
  };
  const Sizes shape(parameter.shape.begin(), parameter.shape.end());
  return {{"values", Element::float32, shape, copy, true}};
}

}  // namespace

void export_variable(FileSystem& files, const std::string& path, const Manifest& manifest,
                     const Declaration& variable, const std::string& target) {
  verify(files, path, manifest);
  std::deque<TensorReader> readers;
  for (const SavedFile& file : manifest.files) {
    if (std::holds_alternative<TableOptions>(variable) || file.checkpoint == manifest.number) {
      readers.emplace_back(files, path + "/" + manifest.path_of(file));
    }
  }
  const std::string draft = target + ".partial";
  TensorWriter writer(files.create_for(draft, target));
  try {
    Work work;
    writer.plan(
        std::visit([&](const auto& options) { return sources(options, readers, manifest.now()); },
                   variable),
        work);
    work.finish();
    writer.sync();
    files.rename(draft, target);
  } catch (const Error&) {
    files.remove(draft);
    throw;
  }
}

}  // namespace gradsum::ps
