#include "ps/src/tables/push_sum.h"

#include <gradsum/kernels/add_n.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/src/fail.h"
#include "kernels/src/cpu/rows.h"
#include "ps/src/protocol/narrow.h"

namespace gradsum::ps {
namespace {

/// Divides the sum by the divisor. Where it has overflowed, which is rare, `add_terms` adds the
/// same terms to zeroed doubles.
template <class AddTerms>
void finish_sum(const Pushes& pushes, std::span<float> sum, const AddTerms& add_terms) {
  if (pushes.divisor > 1) {
    const auto divisor = static_cast<float>(pushes.divisor);
    for (float& value : sum) value /= divisor;
  }
  if (cpu::all_finite(sum)) return;
  // Finite elements keep their bits, or they would depend on which rows share their shard.
  std::vector<double> wide(sum.size());
  add_terms(wide);
  for (std::size_t i = 0; i < sum.size(); ++i) {
    if (!std::isfinite(sum[i])) sum[i] = static_cast<float>(wide[i] / pushes.divisor);
  }
  if (!cpu::all_finite(sum))
    fail("the workers' gradients for {} add up to infinity in float32", pushes.title);
}

Array<float> in_float32(const Update& push, DType wire, const BufferPool& buffers) {
  return push.narrow.size() == 0 ? push.gradients : widen(push.narrow.span(), wire, buffers);
}

/// While one of them is held, no other array can have its address.
bool is_same_push(const Update& a, const Update& b) {
  return a.ids.data() == b.ids.data() && a.ids.size() == b.ids.size() &&
         a.gradients.data() == b.gradients.data() && a.narrow.data() == b.narrow.data() &&
         a.counts.data() == b.counts.data();
}

/// With slack, so that a slightly larger step allocates nothing.
template <class Vector>
void grow_to(Vector& elements, std::size_t count) {
  if (elements.size() < count) elements.resize(count + count / 8);
}

}  // namespace

PushSum::PushSum(const TableOptions& table, const StorageContext& context)
    : context_(&context),
      width_(static_cast<std::size_t>(table.dim)),
      wire_(table.wire),
      counts_pushes_(table.min_count > 1) {}

void PushSum::clear() {
  indexed_.clear();
  terms_.clear();
  size_ = 0;
  finite_ = true;
  mended_ = nullptr;
}

void PushSum::index(const Update& push) { indexed(push); }

const PushSum::Indexed& PushSum::indexed(const Update& push) {
  if (indexed_.empty()) {
    numbering_.clear(std::exchange(room_, 0));
    places_.clear();
  }
  Indexed& known = indexed_[push.ids.data()];
  if (known.numbers && known.ids.size() == push.ids.size()) return known;
  known = {push.ids, context_->buffers.allocate(push.ids.size() * sizeof(std::uint32_t))};
  room_ = numbering_.size() + push.ids.size();
  numbering_.add(push.ids.span(), reinterpret_cast<std::uint32_t*>(known.numbers.get()));
  places_.resize(numbering_.size());
  return known;
}

void PushSum::add(const Update& push, const std::shared_ptr<const void>& layout) {
  if (terms_.empty()) layout_ = layout;
  Term& term =
      terms_.emplace_back(Term{push, in_float32(push, wire_, context_->buffers), indexed(push)});
  const std::size_t before = size_;
  place(term);
  std::fill(is_sum_.data() + before, is_sum_.data() + size_, 0);
  add_repeats(term);
  if (!counts_pushes_) return;
  counts_.resize(before);
  counts_.resize(size_);
  add_counts(term);
}

// Each row is written down both as new and as a repeat, since which it is cannot be predicted.
void PushSum::place(const Term& term) {
  const std::span<const std::int64_t> ids = term.push.ids.span();
  const std::size_t most = size_ + ids.size();
  grow_to(ids_, most);
  grow_to(rows_, most);
  grow_to(is_sum_, most);
  grow_to(slots_, most);
  repeats_.resize(ids.size());
  const auto* numbers = reinterpret_cast<const std::uint32_t*>(term.indexed.numbers.get());
  const std::uint32_t* slots =
      term.push.kept.layout == layout_ ? term.push.kept.slots.data() : nullptr;
  const float* gradients = term.gradients.data();
  const std::size_t width = width_;
  auto size = static_cast<std::uint32_t>(size_);
  std::size_t repeats = 0;
  for (std::uint32_t i = 0; i < ids.size(); ++i) {
    __builtin_prefetch(&places_[numbers[std::min<std::size_t>(i + 32, ids.size() - 1)]]);
    std::uint32_t& place = places_[numbers[i]];
    const auto is_new = static_cast<std::uint32_t>(place == 0);
    ids_[size] = ids[i];
    rows_[size] = gradients + i * width;
    slots_[size] = slots != nullptr ? slots[i] : 0;
    repeats_[repeats] = {i, place - 1};
    repeats += 1 - is_new;
    size += is_new;
    place |= size & (0U - is_new);
  }
  size_ = size;
  repeats_.resize(repeats);
}

void PushSum::add_repeats(Term& term) {
  if (repeats_.empty()) return;
  std::size_t fresh = 0;
  for (const Repeat& repeat : repeats_) {
    fresh += 1 - is_sum_[repeat.place];
    __builtin_prefetch(&rows_[repeat.place], 0, 2);
  }
  term.sums = context_->buffers.allocate(fresh * width_ * sizeof(float));
  auto* next = reinterpret_cast<float*>(term.sums.get());
  grow_to(additions_, repeats_.size());
  cpu::RowAddition* addition = additions_.data();
  for (const auto [row, place] : repeats_) {
    const bool is_sum = std::exchange(is_sum_[place], 1) != 0;
    float* out = is_sum ? const_cast<float*>(rows_[place]) : next;
    next += is_sum ? 0 : width_;
    *addition++ = {std::exchange(rows_[place], out), term.gradients.data() + row * width_, out};
  }
  finite_ = cpu::add_pairs({additions_.data(), addition}, width_, context_->pool) && finite_;
}

void PushSum::add_counts(const Term& term) {
  const auto* numbers = reinterpret_cast<const std::uint32_t*>(term.indexed.numbers.get());
  const std::span<const std::uint16_t> more = term.push.counts.span();
  for (std::size_t i = 0; i < term.push.ids.size(); ++i) {
    std::uint16_t& count = counts_[places_[numbers[i]] - 1];
    count = static_cast<std::uint16_t>(std::min(count + (more.empty() ? 1 : more[i]), UINT16_MAX));
  }
}

const float* PushSum::mend_overflow(const Pushes& pushes) {
  mended_ = context_->buffers.allocate(size_ * width_ * sizeof(float));
  const std::span sum(reinterpret_cast<float*>(mended_.get()), size_ * width_);
  cpu::gather_rows({rows_.data(), size_}, width_, sum.data(), context_->pool);
  finish_sum(pushes, sum, [&](std::span<double> wide) {
    for (const Term& term : terms_) {
      const auto* numbers = reinterpret_cast<const std::uint32_t*>(term.indexed.numbers.get());
      for (std::size_t i = 0; i < term.gradients.size(); ++i)
        wide[(places_[numbers[i / width_]] - 1) * width_ + i % width_] += term.gradients.data()[i];
    }
  });
  return sum.data();
}

RowGradients PushSum::total(const Pushes& pushes, const std::shared_ptr<const void>& layout) {
  const std::span<const Update* const> updates = pushes.updates;
  const auto divisor = static_cast<float>(pushes.divisor);
  if (updates.size() == 1) {
    const Update& only = *updates[0];
    clear();
    const Term& term =
        terms_.emplace_back(Term{{}, in_float32(only, wire_, context_->buffers), {}});
    return {only.ids.span(),
            {term.gradients.data(), nullptr, divisor},
            only.counts.span(),
            only.kept.layout == layout ? only.kept.slots : std::span<std::uint32_t>()};
  }
  const auto is_added = [](const Term& term, const Update* push) {
    return is_same_push(term.push, *push);
  };
  if (std::ranges::mismatch(terms_, updates, is_added).in1 != terms_.end()) clear();
  for (const Update* push : updates.subspan(terms_.size())) add(*push, layout);
  return {{ids_.data(), size_},
          finite_ ? cpu::GradientRows{nullptr, rows_.data(), divisor}
                  : cpu::GradientRows{mend_overflow(pushes)},
          counts_,
          {slots_.data(), layout_ == layout ? size_ : 0}};
}

Array<float> sum_elements(const Pushes& pushes, std::size_t count, DType wire,
                          const StorageContext& context) {
  RecycledVector<Array<float>> terms;
  terms.reserve(pushes.updates.size());
  for (const Update* push : pushes.updates)
    terms.push_back(in_float32(*push, wire, context.buffers));
  if (terms.size() == 1 && pushes.divisor == 1) return terms[0];
  const Shape shape = {static_cast<std::int64_t>(count)};
  std::vector<Gradient> tensors;
  tensors.reserve(terms.size());
  for (const Array<float>& term : terms) tensors.emplace_back(Tensor::borrow(term.data(), shape));
  std::shared_ptr<std::byte> memory = context.buffers.allocate(count * sizeof(float));
  const std::span sum(reinterpret_cast<float*>(memory.get()), count);
  add_n(tensors, {.out = Tensor::borrow(sum.data(), shape), .pool = context.pool});
  finish_sum(pushes, sum, [&](std::span<double> wide) {
    for (const Array<float>& term : terms) {
      for (std::size_t i = 0; i < count; ++i) wide[i] += term.data()[i];
    }
  });
  return {std::move(memory), sum};
}

}  // namespace gradsum::ps
