#include "examples/train/data/example_cache.h"

#include <algorithm>
#include <span>

namespace gradsum::train {
namespace {

template <class T>
void extend(std::vector<T>& to, std::span<const T> more) {
  to.insert(to.end(), more.begin(), more.end());
}

template <class T>
bool ends_with(const std::vector<T>& all, std::span<const T> end) {
  return all.size() >= end.size() && std::ranges::equal(std::span(all).last(end.size()), end);
}

}  // namespace

bool ExampleCache::add(const Batch& example) {
  const std::size_t count = example.ids.size();
  const std::span values(example.values);
  const std::span fields(example.fields);
  const bool shared = ends_with(values_, values) && ends_with(fields_, fields);
  const auto bytes = static_cast<std::int64_t>(sizeof(Entry) + count * (shared ? 8 : 16));
  if (bytes > bytes_left_ || ids_.size() + count > UINT32_MAX) return false;
  if (entries_.empty()) {
    ids_.reserve(std::min(count * rows_, static_cast<std::size_t>(bytes_left_) / 8));
  }
  bytes_left_ -= bytes;
  if (!shared) {
    extend(values_, values);
    extend(fields_, fields);
  }
  entries_.push_back({.first_id = static_cast<std::uint32_t>(ids_.size()),
                      .first_value = static_cast<std::uint32_t>(values_.size() - count),
                      .features = static_cast<std::uint32_t>(count),
                      .weight = example.weights[0],
                      .label = example.labels[0]});
  extend(ids_, std::span(example.ids));
  return true;
}

bool ExampleCache::append(std::size_t row, Batch& batch) const {
  if (row >= entries_.size()) return false;
  const Entry& entry = entries_[row];
  extend(batch.ids, std::span(ids_).subspan(entry.first_id, entry.features));
  extend(batch.values, std::span(values_).subspan(entry.first_value, entry.features));
  extend(batch.fields, std::span(fields_).subspan(entry.first_value, entry.features));
  batch.end_example(entry.label, entry.weight);
  return true;
}

bool ExampleCache::prefetch(std::size_t row) const {
  if (row >= entries_.size()) return false;
  const Entry& entry = entries_[row];
  for (std::size_t at = 0; at < std::min(entry.features, 64U); at += 8) {
    __builtin_prefetch(&ids_[entry.first_id + at]);
  }
  return true;
}

}  // namespace gradsum::train
