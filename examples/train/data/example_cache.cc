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

void ExampleCache::reset(std::size_t rows, std::int64_t bytes_max) {
  *this = {};
  const std::int64_t room = bytes_max - static_cast<std::int64_t>(rows * sizeof(Entry));
  if (room <= 0) return;
  entries_.resize(rows);
  // An id, a value and a field, in vectors that may be twice as large as they need.
  features_max_ = std::min<std::size_t>(room / 32, absent - 1);
}

void ExampleCache::keep(std::size_t row, const Batch& batch) {
  const std::size_t count = batch.ids.size() - batch.offsets[batch.size() - 1];
  if (entries_.empty() || ids_.size() + count > features_max_) return;
  if (ids_.empty()) ids_.reserve(std::min(features_max_, count * entries_.size()));
  const auto values = std::span(batch.values).last(count);
  const auto fields = std::span(batch.fields).last(count);
  if (!ends_with(values_, values) || !ends_with(fields_, fields)) {
    extend(values_, values);
    extend(fields_, fields);
  }
  entries_[row] = {.first_id = static_cast<std::uint32_t>(ids_.size()),
                   .first_value = static_cast<std::uint32_t>(values_.size() - count),
                   .features = static_cast<std::uint32_t>(count),
                   .label = batch.labels.back()};
  extend(ids_, std::span(batch.ids).last(count));
}

bool ExampleCache::append(std::size_t row, Batch& batch) const {
  if (entries_.empty() || entries_[row].first_id == absent) return false;
  const Entry& entry = entries_[row];
  extend(batch.ids, std::span(ids_).subspan(entry.first_id, entry.features));
  extend(batch.values, std::span(values_).subspan(entry.first_value, entry.features));
  extend(batch.fields, std::span(fields_).subspan(entry.first_value, entry.features));
  batch.end_example(entry.label);
  return true;
}

bool ExampleCache::prefetch(std::size_t row) const {
  if (entries_.empty() || entries_[row].first_id == absent) return false;
  const Entry& entry = entries_[row];
  for (std::size_t at = 0; at < std::min(entry.features, 64U); at += 8) {
    __builtin_prefetch(&ids_[entry.first_id + at]);
  }
  return true;
}

}  // namespace gradsum::train
