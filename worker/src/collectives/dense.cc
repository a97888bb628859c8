#include "worker/src/collectives/dense.h"

#include <algorithm>
#include <bit>
#include <map>

#include <array>
#include "core/src/fail.h"
#include "core/src/layout.h"
#include "worker/src/collectives/buckets.h"
#include "worker/src/collectives/collectives.h"
#include "worker/src/collectives/reduce.h"

namespace gradsum::detail {
namespace {

/// A small tensor costs more in messages than in bytes, so it is not cut into shares. A few members
/// send it straight to each other, and more use a tree.
constexpr int direct_members_max = 4;
constexpr std::size_t direct_bytes_max = std::size_t{32} << 10;
constexpr std::size_t tree_bytes_max = std::size_t{16} << 10;
constexpr int tree_radix = 16;
/// What a member reduces in one round. It bounds the scratch memory, and keeps it in the cache.
constexpr std::int64_t share_bytes_max = std::int64_t{1} << 20;
constexpr std::int64_t gpu_share_bytes_max = std::int64_t{32} << 20;
/// Smaller tensors of one dtype are copied into one buffer and travel together.
constexpr std::size_t fused_bytes_max = std::size_t{256} << 10;
constexpr std::size_t tensors_max = 4096;

/// Shares of a multiple of 8 elements stay aligned for vectors.
std::int64_t aligned(std::int64_t elements) { return (elements + 7) / 8 * 8; }

/// Each member sends `parts(member)` to that member, and reduces what it gets in rank order.
void reduce_at_members(const Group& group, const Group::Select& parts, int divisor,
                       const Tensor& out) {
  std::vector<Tensor> terms;
  terms.reserve(static_cast<std::size_t>(group.size()));
  const std::int64_t slot = aligned(out.size());
  const Tensor received = group.job().allocate({group.size() * slot}, out.dtype(), out.device());
  for (int member = 0; member < group.size(); ++member) {
    terms.push_back(member == group.self()
                        ? parts(member)
                        : received.slice(0, member * slot, member * slot + out.size()));
  }
  group.exchange(parts, [&](int member) { return terms[member]; });
  reduce_terms(group.job(), terms, divisor, out);
}

/// The terms go up a tree unsummed, so that member 0 adds them in rank order, and the sum comes
/// back down. A member's subtree is itself and those that follow it, up to the largest power of the
/// radix that divides its number. That takes two messages for each member.
void reduce_through_tree(const Group& group, const Tensor& flat, int divisor, const Tensor& out) {
  const int self = group.self();
  int reach = 1;
  while (reach < group.size() && self % (reach * tree_radix) == 0) reach *= tree_radix;
  const int end = std::min(self + reach, group.size());
  const Tensor all =
      group.job().allocate({(end - self) * flat.size()}, flat.dtype(), flat.device());
  const auto terms_of = [&](int first, int count) {
    return all.slice(0, (first - self) * flat.size(),
                     (std::min(first + count, end) - self) * flat.size());
  };
  terms_of(self, 1).copy_from(flat);

  std::vector<Transfer> up;
  std::vector<Transfer> down;
  for (int stride = 1; stride < reach; stride *= tree_radix) {
    for (int child = self + stride; child < std::min(end, self + stride * tree_radix);
         child += stride) {
      up.push_back({child, terms_of(child, stride)});
      down.push_back({child, out});
    }
  }
  group.exchange({}, std::move(up));
  if (const int parent = self - self % (reach * tree_radix); self > 0) {
    group.exchange({{parent, all}}, {{parent, out}});
  } else {
    std::vector<Tensor> terms(static_cast<std::size_t>(end));
    for (int member = 0; member < end; ++member) terms[member] = terms_of(member, 1);
    reduce_terms(group.job(), terms, divisor, out);
  }
  group.exchange(std::move(down), {});
}

/// Each member reduces one share of the elements and sends the result to the others. That moves as
/// few bytes as a ring, but every element is added at one place and in rank order.
Tensor allreduce_flat(const Group& group, const Tensor& flat, int divisor) {
  Tensor out = group.job().allocate(flat.shape(), flat.dtype(), flat.device());
  const bool few = group.size() <= direct_members_max;
  if (size_bytes(flat) <= (few ? direct_bytes_max / group.size() : tree_bytes_max)) {
    const auto whole = [&](int /*member*/) { return flat; };
    few ? reduce_at_members(group, whole, divisor, out)
        : reduce_through_tree(group, flat, divisor, out);
    return out;
  }
  const std::int64_t round = (flat.device().is_cuda() ? gpu_share_bytes_max : share_bytes_max) /
                             static_cast<std::int64_t>(element_bytes(flat.dtype())) * group.size();
  for (std::int64_t begin = 0; begin < flat.size(); begin += round) {
    const std::int64_t length = std::min(round, flat.size() - begin);
    const std::int64_t each = aligned((length + group.size() - 1) / group.size());
    const auto share = [&](const Tensor& whole, int member) {
      return whole.slice(0, begin + std::min(length, each * member),
                         begin + std::min(length, each * (member + 1)));
    };
    const Tensor own = share(out, group.self());
    reduce_at_members(
        group, [&](int member) { return share(flat, member); }, divisor, own);
    group.allgather([&](int member) { return share(out, member); });
  }
  return out;
}

}  // namespace

Group::Intent prepare_allreduce(std::span<const Tensor> tensors, Reduce reduce) {
  if (tensors.size() > tensors_max) {
    fail("allreduce: expected at most {} tensors, got {}", tensors_max, tensors.size());
  }
  Group::Intent intent{fmt::format("allreduce({}", to_string(reduce))};
  for (const Tensor& tensor : tensors) {
    require_defined(tensor, "allreduce", "the input");
    require_reducible(reduce, tensor.dtype());
    intent.use(tensor.device(), "allreduce");
    intent.purpose += ", " + describe(tensor.dtype(), tensor.shape(), tensor.device());
  }
  intent.purpose += ")";
  return intent;
}

std::vector<Tensor> allreduce(Job& job, std::span<const Tensor> tensors, Reduce reduce,
                              SumOrder order, Ordering ordering) {
  const ps::Span span = job.node().span("allreduce");
  const auto is_bucketed = [&](const Tensor& tensor) {
    return order == SumOrder::any && tensor.device().is_cuda();
  };
  const bool has_buckets = std::ranges::any_of(tensors, is_bucketed);
  const auto prepare = [&] {
    if (tensors.empty() && ordering == Ordering::after_steps) return Group::Intent{"barrier"};
    Group::Intent intent = prepare_allreduce(tensors, reduce);
    if (intent.gpu.is_cuda() && !has_buckets) intent.purpose += " in rank order";
    return intent;
  };
  const Group group(job, "allreduce", prepare, ordering);
  const int divisor = reduce == Reduce::mean ? group.size() : 1;
  if (!has_buckets || group.size() == 1) return allreduce_among(group, tensors, divisor);

  std::array<std::vector<Tensor>, 2> kinds;
  for (const Tensor& tensor : tensors) kinds.at(is_bucketed(tensor)).push_back(tensor);
  BucketSums on_gpu(group, kinds[1], divisor);
  kinds = {allreduce_among(group, kinds[0], divisor), on_gpu.finish()};
  std::array next = {kinds[0].begin(), kinds[1].begin()};
  std::vector<Tensor> results;
  for (const Tensor& tensor : tensors) results.push_back(*next.at(is_bucketed(tensor))++);
  return results;
}

std::vector<Tensor> allreduce_among(const Group& group, std::span<const Tensor> tensors,
                                    int divisor) {
  std::vector<Tensor> results(tensors.size());
  std::map<std::pair<DType, bool>, std::vector<std::size_t>> small;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    if (tensors.size() > 1 && size_bytes(tensor) < fused_bytes_max) {
      small[{tensor.dtype(), tensor.device().is_cuda()}].push_back(i);
    } else {
      results[i] =
          allreduce_flat(group, tensor.reshape({tensor.size()}), divisor).reshape(tensor.shape());
    }
  }
  for (const auto& [kind, indices] : small) {
    std::vector<std::int64_t> offsets = {0};
    for (const std::size_t i : indices) offsets.push_back(offsets.back() + tensors[i].size());
    const auto place = [&, &indices = indices](const Tensor& whole, std::size_t k) {
      return whole.slice(0, offsets[k], offsets[k + 1]).reshape(tensors[indices[k]].shape());
    };
    const Tensor fused =
        group.job().allocate({offsets.back()}, kind.first, tensors[indices.front()].device());
    for (std::size_t k = 0; k < indices.size(); ++k) place(fused, k).copy_from(tensors[indices[k]]);
    const Tensor reduced = allreduce_flat(group, fused, divisor);
    for (std::size_t k = 0; k < indices.size(); ++k) {
      results[indices[k]] = place(reduced, k).to(tensors[indices[k]].device());
    }
  }
  return results;
}

void broadcast(Job& job, const Tensor& tensor, int root) {
  const Group group(job, "broadcast", [&]() -> Group::Intent {
    if (root < 0 || root >= job.workers()) {
      fail("broadcast: expected a root from 0 to {}, got {}", job.workers() - 1, root);
    }
    (job.rank() == root ? require_defined : require_writable)(tensor, "broadcast", "the tensor");
    return {fmt::format("broadcast({}, root={})",
                        describe(tensor.dtype(), tensor.shape(), tensor.device()), root),
            0, tensor.device()};
  });
  const auto source = std::ranges::find(group.workers(), root) - group.workers().begin();
  if (source == group.size()) fail("broadcast: its root, worker {}, has left", root);

  // A binomial tree: the number of members that have the data doubles in each round. The long
  // jumps come first, so that few of them cross between hosts.
  const Tensor packed = tensor.contiguous();
  const int size = group.size();
  const auto own = static_cast<int>((group.self() + size - source) % size);
  for (auto jump = static_cast<int>(std::bit_floor(static_cast<unsigned>(size))); jump > 0;
       jump /= 2) {
    if (own % (2 * jump) == jump)
      group.exchange({}, {{(group.self() + size - jump) % size, packed}});
    if (own % (2 * jump) == 0 && own + jump < size)
      group.exchange({{(group.self() + jump) % size, packed}}, {});
  }
  if (job.rank() != root) tensor.copy_from(packed);
}

}  // namespace gradsum::detail
