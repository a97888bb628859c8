#include "kernels/src/gpu/library.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/src/fail.h"
#include "kernels/src/gpu/elements.h"
#include "tests/gpu/emulator/emulator.h"

namespace gradsum::gpu {
namespace {

template <class Key>
void enqueue_sort(const Pairs& pairs, int bits, const Pairs& sorted) {
  emulator::enqueue(pairs.keys.device(), [count = static_cast<std::size_t>(pairs.keys.size()), bits,
                                          keys = pointer_to<Key>(pairs.keys),
                                          values = pointer_to<std::int32_t>(pairs.values),
                                          keys_out = pointer_to<Key>(sorted.keys),
                                          values_out = pointer_to<std::int32_t>(sorted.values)] {
    const std::uint64_t mask = ~std::uint64_t{0} >> (64 - bits);
    std::vector<std::size_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::size_t i) { return keys[i] & mask; });
    for (std::size_t i = 0; i < count; ++i) {
      keys_out[i] = keys[order[i]];
      values_out[i] = values[order[i]];
    }
  });
}

template <class T>
Wide<T> element(const Gemm::Operand& matrix, std::int64_t batch, std::int64_t row,
                std::int64_t column) {
  if (matrix.op != Gemm::Op::none) std::swap(row, column);
  const Wide<T> value =
      load<T, 1>(matrix.first, batch * matrix.batch_stride + row + column * matrix.leading)[0];
  return matrix.op == Gemm::Op::adjoint ? conjugate(value) : value;
}

template <class T>
void run_gemm(const Gemm& g) {
  for (std::int64_t batch = 0; batch < g.batch; ++batch) {
    for (std::int64_t at = 0; at < g.m * g.n; ++at) {
      Wide<T> sum{};
      for (std::int64_t k = 0; k < g.k; ++k) {
        sum = sum + element<T>(g.a, batch, at % g.m, k) * element<T>(g.b, batch, k, at / g.m);
      }
      store<T, 1>(g.c.first, batch * g.c.batch_stride + at % g.m + at / g.m * g.c.leading, {sum},
                  g.accumulate);
    }
  }
}

}  // namespace

Pairs sort_pairs(const Pairs& pairs, int bits) {
  Pairs sorted = {pairs.keys.clone(), pairs.values.clone()};
  (pairs.keys.dtype() == DType::int32 ? enqueue_sort<std::uint32_t>
                                      : enqueue_sort<std::uint64_t>)(pairs, bits, sorted);
  return sorted;
}

void inclusive_sum(const Tensor& counts) {
  emulator::enqueue(counts.device(),
                    [first = pointer_to<std::int32_t>(counts), count = counts.size()] {
                      std::inclusive_scan(first, first + count, first);
                    });
}

void gemm(const Gemm& g, const Device& device) {
  const bool valid = g.a.leading >= (g.a.op == Gemm::Op::none ? g.m : g.k) &&
                     g.b.leading >= (g.b.op == Gemm::Op::none ? g.k : g.n) && g.c.leading >= g.m &&
                     std::min({g.a.batch_stride, g.b.batch_stride, g.c.batch_stride}) >= 0 &&
                     std::min({g.batch, g.m, g.n, g.k}) > 0 && !is_integer(g.dtype);
  if (!valid) fail("emulator: BLAS would refuse these arguments");
  visit_elements(g.dtype, [&](auto type) {
    emulator::enqueue(device, [g] { run_gemm<typename decltype(type)::type>(g); });
  });
}

}  // namespace gradsum::gpu
