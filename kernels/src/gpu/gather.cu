#include <gpu_launch.h>

#include "kernels/src/gpu/elements.h"
#include "kernels/src/gpu/kernels.h"

namespace gradsum::gpu {
namespace {

/// Moves `lanes` words, whatever they hold.
template <class Word, int lanes>
struct Gather {
  GRADSUM_HD void operator()(std::int64_t index) const {
    const std::int64_t row = index / (table.columns.count() / lanes);
    const std::int64_t column = index * lanes - row * table.columns.count();
    const Word* from = reinterpret_cast<const Word*>(table.data) + ids[row] * table.stride +
                       table.columns(column)[0];
    reinterpret_cast<Pack<Word, lanes>*>(out)[index] =
        *reinterpret_cast<const Pack<Word, lanes>*>(from);
  }

  Rows table;
  const std::int64_t* ids;
  std::byte* out;
};

template <class Word>
void gather_words(const Tensor& table, const Tensor& ids, const Tensor& out) {
  const auto words = static_cast<std::int64_t>(element_bytes(table.dtype()) / sizeof(Word));
  const Rows rows(table, words);
  const auto* first = pointer_to<std::int64_t>(ids);
  constexpr int lanes = pack_lanes<Word>;
  if (rows.has_packs(lanes) && is_pack_aligned(out.address())) {
    launch(out.device(), out.size() * words / lanes,
           Gather<Word, lanes>{rows, first, out.address()});
  } else {
    launch(out.device(), out.size() * words, Gather<Word, 1>{rows, first, out.address()});
  }
}

}  // namespace

void gather(const Tensor& table, const Tensor& ids, const Tensor& out) {
  (is_half(table.dtype()) ? gather_words<std::uint16_t> : gather_words<std::uint32_t>)(table, ids,
                                                                                       out);
}

}  // namespace gradsum::gpu
