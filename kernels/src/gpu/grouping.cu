#include <gpu_launch.h>

#include <algorithm>
#include <bit>

#include "kernels/src/gpu/elements.h"
#include "kernels/src/gpu/kernels.h"
#include "kernels/src/gpu/library.h"
#include "kernels/src/grouping.h"

namespace gradsum::gpu {
namespace {

constexpr std::int64_t block_ids = 64;

GRADSUM_HD IdRange unite(IdRange a, IdRange b) {
  return {std::min(a.lowest, b.lowest), std::max(a.highest, b.highest), a.varying | b.varying};
}

/// Unites `count` ids, or else ranges, into the first `blocks` ranges.
struct FindRanges {
  GRADSUM_HD IdRange at(std::int64_t index) const {
    if (ids == nullptr) return ranges[index];
    return {ids[index], ids[index], static_cast<std::uint64_t>(ids[index] ^ ids[0])};
  }

  GRADSUM_HD void operator()(std::int64_t block) const {
    IdRange range = at(block);
    for (std::int64_t index = block + blocks; index < count; index += blocks) {
      range = unite(range, at(index));
    }
    ranges[block] = range;
  }

  const std::int64_t* ids;
  IdRange* ranges;
  std::int64_t count;
  std::int64_t blocks;
};

/// Keys ascend as the ids do, and use the fewest bits.
struct Keys {
  GRADSUM_HD std::uint64_t operator[](std::int64_t index) const {
    return narrow ? reinterpret_cast<std::uint32_t*>(data)[index]
                  : reinterpret_cast<std::uint64_t*>(data)[index];
  }

  GRADSUM_HD void set(std::int64_t index, std::int64_t id) const {
    const std::uint64_t key = (static_cast<std::uint64_t>(id) - lowest) >> shift;
    if (narrow) {
      reinterpret_cast<std::uint32_t*>(data)[index] = static_cast<std::uint32_t>(key);
    } else {
      reinterpret_cast<std::uint64_t*>(data)[index] = key;
    }
  }

  GRADSUM_HD std::int64_t id(std::int64_t index) const {
    return static_cast<std::int64_t>(((*this)[index] << shift) + lowest);
  }

  GRADSUM_HD bool starts_group(std::int64_t index) const {
    return index == 0 || (*this)[index] != (*this)[index - 1];
  }

  std::byte* data;
  bool narrow;
  std::uint64_t lowest;
  int shift;
};

struct MakeKeys {
  GRADSUM_HD void operator()(std::int64_t index) const {
    keys.set(index, ids[index]);
    positions[index] = static_cast<std::int32_t>(index);
  }

  const std::int64_t* ids;
  Keys keys;
  std::int32_t* positions;
};

struct MarkStarts {
  GRADSUM_HD void operator()(std::int64_t index) const { starts[index] = keys.starts_group(index); }

  Keys keys;
  std::int32_t* starts;
};

struct WriteGroups {
  GRADSUM_HD void operator()(std::int64_t index) const {
    const std::int64_t group = groups_begun[index] - 1;
    if (inverse != nullptr) inverse[positions[index]] = group;
    if (index == count - 1) offsets[group + 1] = count;
    if (!keys.starts_group(index)) return;
    offsets[group] = index;
    distinct[group] = keys.id(index);
  }

  Keys keys;
  std::int64_t count;
  const std::int32_t* groups_begun;
  const std::int32_t* positions;
  std::int64_t* inverse;
  std::int64_t* offsets;
  std::int64_t* distinct;
};

struct NumberSegments {
  GRADSUM_HD void operator()(std::int64_t index) const {
    numbers[index] = segment_of(offsets, segments, index);
  }

  const std::int64_t* offsets;
  std::int64_t segments;
  std::int64_t* numbers;
};

}  // namespace

IdRange id_range(const Tensor& ids) {
  const Tensor ranges =
      Tensor::empty({divide_up(ids.size(), block_ids), 3}, DType::int64, ids.device());
  FindRanges find = {pointer_to<std::int64_t>(ids), pointer_to<IdRange>(ranges), ids.size(), 0};
  do {
    find.blocks = divide_up(find.count, block_ids);
    launch(ids.device(), find.blocks, find);
    find = {nullptr, find.ranges, find.blocks, 0};
  } while (find.count > 1);
  const std::vector<std::int64_t> found = ranges.slice(0, 0, 1).to_vector<std::int64_t>();
  return {found[0], found[1], static_cast<std::uint64_t>(found[2])};
}

Groups group(const Tensor& ids, std::optional<std::int64_t> rows, bool with_inverse) {
  const Device& device = ids.device();
  const std::int64_t count = ids.size();
  Grouping::require_count(static_cast<std::size_t>(count));
  const auto flat = [&](std::int64_t size, DType dtype) {
    return Tensor::empty({size}, dtype, device);
  };
  if (count == 0) {
    return {flat(0, DType::int64), flat(0, DType::int64), Tensor::zeros({1}, DType::int64, device),
            flat(0, DType::int32)};
  }

  const IdRange range = rows ? IdRange{0, *rows - 1, 1} : id_range(ids);
  Keys keys = {nullptr, true, static_cast<std::uint64_t>(range.lowest),
               range.varying == 0 ? 0 : std::countr_zero(range.varying)};
  const auto bits = static_cast<int>(
      std::bit_width((static_cast<std::uint64_t>(range.highest) - keys.lowest) >> keys.shift));
  keys.narrow = bits <= 32;
  Pairs pairs = {flat(count, keys.narrow ? DType::int32 : DType::int64), flat(count, DType::int32)};
  keys.data = pairs.keys.address();
  launch(device, count,
         MakeKeys{pointer_to<std::int64_t>(ids), keys, pointer_to<std::int32_t>(pairs.values)});
  if (bits > 0) pairs = sort_pairs(pairs, bits);
  keys.data = pairs.keys.address();

  const Tensor begun = flat(count, DType::int32);
  launch(device, count, MarkStarts{keys, pointer_to<std::int32_t>(begun)});
  inclusive_sum(begun);
  const std::int64_t distinct = begun.slice(0, count - 1, count).to_vector<std::int32_t>()[0];
  Groups groups = {flat(distinct, DType::int64),
                   with_inverse ? flat(count, DType::int64) : Tensor(),
                   flat(distinct + 1, DType::int64), pairs.values};
  launch(device, count,
         WriteGroups{
             keys, count, pointer_to<std::int32_t>(begun), pointer_to<std::int32_t>(pairs.values),
             pointer_to<std::int64_t>(groups.inverse), pointer_to<std::int64_t>(groups.offsets),
             pointer_to<std::int64_t>(groups.distinct)});
  return groups;
}

Tensor segment_numbers(const Tensor& offsets, std::int64_t count) {
  Tensor numbers = Tensor::empty({count}, DType::int64, offsets.device());
  launch(offsets.device(), count,
         NumberSegments{pointer_to<std::int64_t>(offsets), offsets.size() - 1,
                        pointer_to<std::int64_t>(numbers)});
  return numbers;
}

}  // namespace gradsum::gpu
