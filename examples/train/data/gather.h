#pragma once

#include <gradsum/worker/worker.h>

#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

namespace gradsum::train {

/// Collective. Every worker's items, in the order of their ranks.
template <class T>
requires std::is_trivially_copyable_v<T> std::vector<T> gather_all(Worker& worker,
                                                                   std::vector<T> own) {
  if (worker.size() == 1) return own;
  const Tensor own_count = Tensor::zeros({worker.size()}, DType::int64);
  own_count.data<std::int64_t>()[worker.rank()] = std::ssize(own);
  const std::vector<std::int64_t> counts = worker.allreduce(own_count).to_vector<std::int64_t>();
  std::vector<T> all;
  for (int root = 0; root < worker.size(); ++root) {
    const auto count = static_cast<std::size_t>(counts[root]);
    if (count == 0) continue;
    const std::size_t bytes = count * sizeof(T);
    const Tensor words = Tensor::zeros({static_cast<std::int64_t>((bytes + 7) / 8)}, DType::int64);
    if (root == worker.rank()) std::memcpy(words.address(), own.data(), bytes);
    worker.broadcast(words, root);
    all.resize(all.size() + count);
    std::memcpy(static_cast<void*>(std::span(all).last(count).data()), words.address(), bytes);
  }
  return all;
}

/// The first of `count` items in the even share of one of `parts`, or for `parts` itself, the end.
constexpr std::size_t share_begin(std::size_t count, int part, int parts) {
  return count * static_cast<std::size_t>(part) / static_cast<std::size_t>(parts);
}

}  // namespace gradsum::train
