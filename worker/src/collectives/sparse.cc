// Sparse allreduce. Each member deduplicates its own rows, which sorts them. The members then cut
// the ids into one range for each, send every row to its range's owner, and gather the owners'
// sums. So a row travels once for each member that has it and once back, and the gathered ranges,
// received straight into place, are the sorted result.

#include <gradsum/kernels/sparse.h>

#include <algorithm>
#include <numeric>

#include "core/src/fail.h"
#include "core/src/ids.h"
#include "core/src/layout.h"
#include "kernels/src/backend.h"
#include "kernels/src/checks.h"
#include "worker/src/collectives/collectives.h"
#include "worker/src/collectives/dense.h"
#include "worker/src/collectives/reduce.h"

namespace gradsum::detail {
namespace {

constexpr std::int64_t samples_max = 64;

/// Member m has the rows from edges[m] up to edges[m + 1].
using Edges = std::vector<std::int64_t>;

Edges edges_of(std::span<const std::int64_t> counts) {
  Edges edges(counts.size() + 1);
  std::partial_sum(counts.begin(), counts.end(), edges.begin() + 1);
  return edges;
}

Tensor share(const Tensor& whole, const Edges& edges, int member) {
  return whole.slice(0, edges[member], edges[member + 1]);
}

IndexedSlices share(const IndexedSlices& whole, const Edges& edges, int member) {
  return {share(whole.ids(), edges, member), share(whole.values(), edges, member)};
}

/// Every member's `own` gets to its place in `whole` on every member.
void allgather(const Group& group, const Tensor& own, const Edges& edges, const Tensor& whole) {
  share(whole, edges, group.self()).copy_from(own);
  group.allgather([&](int member) { return share(whole, edges, member); });
}

/// Tells each member `count_for(member)`, and returns what each has told this one, as edges.
Edges swap_counts(const Group& group, const std::function<std::int64_t(int)>& count_for) {
  std::vector<std::int64_t> out(static_cast<std::size_t>(group.size()));
  for (int member = 0; member < group.size(); ++member) out[member] = count_for(member);
  const Tensor sent = Tensor::from(out);
  const Tensor received = sent.clone();
  group.exchange([&](int member) { return sent.slice(0, member, member + 1); },
                 [&](int member) { return received.slice(0, member, member + 1); });
  return edges_of(id_span(received));
}

/// Cuts this member's ascending `ids` into the owners' ranges. All members see the same samples,
/// each standing for its share of a member's ids, and so cut at the same ids, whatever their
/// pattern.
Edges cut_into_ranges(const Group& group, std::span<const std::int64_t> ids) {
  const std::int64_t size = group.size();
  std::vector<std::int64_t> counts;
  for (const std::int64_t count : group.counts()) counts.push_back(std::min(count, samples_max));
  const Edges edges = edges_of(counts);
  std::vector<std::int64_t> own(static_cast<std::size_t>(counts[group.self()]));
  for (std::size_t i = 0; i < own.size(); ++i) {
    // Members sample at staggered places, so that those with like ids do not repeat each other.
    own[i] = ids[(i * size + group.self()) * ids.size() / (own.size() * size)];
  }
  const Tensor all = Tensor::empty({edges.back()}, DType::int64);
  allgather(group, Tensor::from(own), edges, all);

  std::vector<std::pair<std::int64_t, std::int64_t>> samples;
  std::int64_t total = 0;
  for (int member = 0; member < size; ++member) {
    for (const std::int64_t id : id_span(share(all, edges, member))) {
      total += samples.emplace_back(id, group.counts()[member] / counts[member]).second;
    }
  }
  std::ranges::sort(samples);
  Edges cuts = {0};
  std::int64_t below = 0;
  for (const auto& [id, weight] : samples) {
    while (below * size >= total * std::ssize(cuts)) {
      cuts.push_back(std::ranges::lower_bound(ids, id) - ids.begin());
    }
    below += weight;
  }
  cuts.resize(static_cast<std::size_t>(size) + 1, std::ssize(ids));
  return cuts;
}

IndexedSlices allocate_like(const Job& job, const IndexedSlices& model, std::int64_t count,
                            DType dtype) {
  return {job.allocate({count}, DType::int64, model.device()),
          job.allocate(join({count}, model.row_shape()), dtype, model.device())};
}

IndexedSlices reduce_at_owners(const Group& group, const IndexedSlices& own, int divisor,
                               DType dtype) {
  Job& job = group.job();
  const Edges cuts = cut_into_ranges(group, id_span(own.ids().to(Device())));
  const Edges arrivals = swap_counts(group, [&](int member) {
    return member == group.self() ? 0 : cuts[member + 1] - cuts[member];
  });
  const IndexedSlices received = allocate_like(job, own, arrivals.back(), own.values().dtype());
  for (const auto part : {&IndexedSlices::ids, &IndexedSlices::values}) {
    group.exchange([&](int member) { return share((own.*part)(), cuts, member); },
                   [&](int member) { return share((received.*part)(), arrivals, member); });
  }
  std::vector<Gradient> terms;
  terms.reserve(static_cast<std::size_t>(group.size()));
  for (int member = 0; member < group.size(); ++member) {
    terms.emplace_back(member == group.self() ? share(own, cuts, member)
                                              : share(received, arrivals, member));
  }
  const auto sum = std::get<IndexedSlices>(divided_sum(job, terms, divisor));

  const Edges places = swap_counts(group, [&](int /*member*/) { return sum.ids().size(); });
  IndexedSlices result = allocate_like(job, own, places.back(), dtype);
  allgather(group, sum.ids(), places, result.ids());
  allgather(group, sum.values().astype(dtype), places, result.values());
  return result;
}

/// Both ways send each member's share out and the whole result back. A sparse row also carries its
/// id, and a dense one a count of the members that have it.
bool dense_is_cheaper(const Group& group, const IndexedSlices& own) {
  if (!own.rows()) return false;
  const auto rows = static_cast<double>(*own.rows());
  const double row_bytes = static_cast<double>(own.row_shape().elements()) *
                           static_cast<double>(element_bytes(own.values().dtype()));
  const auto total = static_cast<double>(edges_of(group.counts()).back());
  const double sparse_rows = total / group.size() + std::min(total, rows);
  return 2 * rows * (row_bytes + 4) < sparse_rows * (row_bytes + 8);
}

IndexedSlices reduce_densely(const Group& group, const IndexedSlices& own, int divisor,
                             DType dtype) {
  ThreadPool* pool = &group.job().pool();
  const std::int64_t rows = own.rows().value_or(0);
  // -0 + x is x for every x, so a member that lacks a row changes no bit of it.
  const Tensor dense =
      Tensor::full(join({rows}, own.row_shape()), -0.0, own.values().dtype(), own.device());
  oneside_add(own, dense, pool);
  const Tensor has = Tensor::zeros({rows}, DType::int32);
  const Tensor own_ids = own.ids().to(Device());
  for (const std::int64_t id : id_span(own_ids)) has.data<std::int32_t>()[id] = 1;

  const Tensor holders = allreduce_among(group, {&has, 1}, 1).front();
  const Tensor sum = allreduce_among(group, {&dense, 1}, divisor).front();
  const auto* holder_counts = holders.data<const std::int32_t>();
  std::vector<std::int64_t> present;
  for (std::int64_t id = 0; id < rows; ++id) {
    if (holder_counts[id] > 0) present.push_back(id);
  }
  const Tensor ids = Tensor::from(present).to(own.device());
  return {ids, gather(sum, ids, {.pool = pool}).astype(dtype)};
}

}  // namespace

IndexedSlices allreduce(Job& job, const IndexedSlices& slices, Reduce reduce, Ordering ordering) {
  const ps::Span span = job.node().span("allreduce");
  const DType dtype = slices.values().dtype();
  IndexedSlices own = slices;
  const auto prepare = [&]() -> Group::Intent {
    require_reducible(reduce, dtype);
    require_ids_in(slices, slices.rows(), "allreduce");
    // 16-bit sums stay in float32 until their owner has all terms.
    own = backend(slices.device()).merge({&slices, 1}, Rounding::none, {}, &job.pool());
    return {fmt::format("allreduce({}, slices of {} out of {} rows)", to_string(reduce),
                        describe(dtype, own.row_shape(), own.device()),
                        own.rows() ? std::to_string(*own.rows()) : "any number of"),
            own.ids().size(), own.device()};
  };
  const Group group(job, "allreduce", prepare, ordering);
  if (group.size() == 1) return {own.ids(), own.values().astype(dtype), slices.rows()};
  const IndexedSlices result = (dense_is_cheaper(group, own) ? reduce_densely : reduce_at_owners)(
      group, own, reduce == Reduce::mean ? group.size() : 1, dtype);
  return {result.ids(), result.values(), slices.rows()};
}

}  // namespace gradsum::detail
