#include "ps/src/checkpoint/mapped_table.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/src/fail.h"
#include "kernels/src/cpu/rows.h"
#include "ps/src/checkpoint/part.h"

namespace gradsum::ps {
namespace {

template <class T>
const T* tensor_at(const MappedTable::File& file, std::uint64_t start) {
  if (start % alignof(T) != 0) fail("{:?} has a tensor that is not aligned", file.tensors.path());
  return reinterpret_cast<const T*>(file.mapped->bytes().data() + start);
}

/// Gives a slot to each id that has none yet and has not expired, and returns how many those are.
std::size_t index_rows(const SavedRows& saved, std::uint32_t first_slot, std::uint64_t clock,
                       RowIndex& index) {
  constexpr std::size_t batch_ids = 65'536;
  constexpr std::size_t ahead = 16;
  std::size_t added = 0;
  for (std::size_t first = 0; first < saved.size(); first += batch_ids) {
    const SavedRows::Selected batch =
        saved.select(first, std::min(first + batch_ids, saved.size()), {clock});
    for (std::size_t i = 0; i < batch.ids.size(); ++i) {
      if (i + ahead < batch.ids.size()) index.prefetch(batch.ids[i + ahead]);
      const auto slot = static_cast<std::uint32_t>(first_slot + batch.places[i]);
      if (index.insert(batch.ids[i], slot) == slot) ++added;
    }
  }
  return added;
}

}  // namespace

MappedTable::MappedTable(TableOptions options, std::span<const File> files, std::uint64_t clock)
    : options_(std::move(options)),
      width_(static_cast<std::size_t>(options_.dim)),
      first_values_(options_.init, options_.seed, options_.name) {
  if (options_.storage == DType::bfloat16) narrow_.emplace(options_);
  // The latest first, since the index keeps the first slot that an id is given.
  std::vector<SavedRows> saved;
  for (std::size_t i = files.size(); i-- > 0;) {
    const SavedRows rows(files[i].tensors, options_);
    if (rows.size() == 0) continue;
    if (rows.size() >= UINT32_MAX - slots_) {
      fail("the files have more than {} rows of {}", UINT32_MAX - 1, title_of(options_));
    }
    parts_.push_back({files[i].mapped,
                      {tensor_at<std::int64_t>(files[i], rows.ids_start()), rows.size()},
                      tensor_at<float>(files[i], rows.values_start()),
                      static_cast<std::uint32_t>(slots_ + 1)});
    saved.push_back(rows);
    slots_ += rows.size();
  }
  const auto height = static_cast<std::size_t>(options_.rows.value_or(0));
  if (options_.rows && height <= HashIndex::bytes_for(slots_) / ArrayIndex::bytes_for(1)) {
    index_ = std::make_unique<ArrayIndex>(height, 1);
  } else {
    index_ = std::make_unique<HashIndex>();
  }
  for (std::size_t i = 0; i < saved.size(); ++i)
    size_ += index_rows(saved[i], parts_[i].first_slot, clock, *index_);
}

const MappedTable::Part& MappedTable::part_of(std::uint32_t slot) const {
  // Which part it is cannot be predicted, so the search has no branch on that.
  const Part* part = parts_.data();
  for (std::size_t left = parts_.size(); left > 1; left -= left / 2)
    part += part[left / 2].first_slot <= slot ? left / 2 : 0;
  return *part;
}

void MappedTable::read(std::span<const std::int64_t> ids, RowStorage::Absent absent,
                       float* out) const {
  constexpr std::size_t block = 1024;
  // NOLINTBEGIN(*-member-init): each is set before it is read.
  std::array<std::uint32_t, block> slots;
  std::array<const float*, block> rows;
  // NOLINTEND(*-member-init)
  std::vector<float> zeros;
  for (std::size_t first = 0; first < ids.size(); first += block, out += block * width_) {
    const std::span<const std::int64_t> some =
        ids.subspan(first, std::min(block, ids.size() - first));
    index_->find(some, slots.data());
    bool has_absent = false;
    for (std::size_t i = 0; i < some.size(); ++i) {
      if (slots[i] == 0) {
        zeros.resize(width_);
        rows[i] = zeros.data();
        has_absent = true;
        continue;
      }
      const Part& part = part_of(slots[i]);
      rows[i] = part.values + (slots[i] - part.first_slot) * width_;
    }
    cpu::gather_rows(std::span(rows).first(some.size()), width_, out, nullptr);
    if (!has_absent || absent == RowStorage::Absent::zeros) continue;
    for (std::size_t i = 0; i < some.size(); ++i) {
      if (slots[i] != 0) continue;
      first_values_.fill(some[i], {out + i * width_, width_});
      if (narrow_) narrow_->round(out + i * width_);
    }
  }
}

std::vector<std::int64_t> MappedTable::next_ids(std::uint64_t& place, std::size_t count) const {
  std::vector<std::int64_t> found;
  std::vector<std::uint32_t> slots;
  while (place < slots_ && found.size() < count) {
    const Part& part = part_of(static_cast<std::uint32_t>(place + 1));
    const std::size_t first = place + 1 - part.first_slot;
    const std::span<const std::int64_t> ids =
        part.ids.subspan(first, std::min(count - found.size(), part.ids.size() - first));
    MappedFile::read_ahead(std::as_bytes(ids));
    MappedFile::read_ahead(
        std::as_bytes(std::span(part.values + first * width_, ids.size() * width_)));
    slots.resize(ids.size());
    index_->find(ids, slots.data());
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (slots[i] == ++place) found.push_back(ids[i]);
    }
  }
  return found;
}

}  // namespace gradsum::ps
