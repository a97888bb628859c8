#pragma once

#include <gradsum/core/tensor.h>

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>

// What tables take as arguments. Like std::span, these borrow, so they are not for keeping.

namespace gradsum {

namespace detail {
class TableState;
class Variable;
struct LookupState;

template <class Range>
using ElementOf = std::remove_cvref_t<decltype(*std::data(std::declval<const Range&>()))>;
}  // namespace detail

/// A batch of ids, deduplicated once for any number of pulls and pushes on its worker's tables.
/// It is a cheap handle that owns what it needs.
class Lookup {
 private:
  friend class detail::TableState;
  Lookup() = default;
  std::shared_ptr<detail::LookupState> state_;
};

// NOLINTBEGIN(google-explicit-constructor): converting is their purpose.

/// Ids in any order, with repeats, or none: a list, a contiguous range of 32- or 64-bit integers
/// such as a vector or span, an int32 or int64 Tensor of any shape, or a Lookup.
class IdView {
 public:
  IdView(std::initializer_list<std::int64_t> ids)
      : tensor_(Tensor::borrow(ids.begin(), {std::ssize(ids)})) {}
  template <class Range, class Id = detail::ElementOf<Range>>
  requires(std::is_integral_v<Id> && (sizeof(Id) == 8 || std::is_same_v<Id, std::int32_t>))
      IdView(const Range& ids)
      : tensor_(Tensor::borrow(std::data(ids), {std::ssize(ids)},
                               sizeof(Id) == 8 ? DType::int64 : DType::int32,
                               {.writable = false})) {}
  IdView(Tensor ids) : tensor_(std::move(ids)) {}
  IdView(const Lookup& lookup) : lookup_(&lookup) {}

 private:
  friend class detail::TableState;
  friend class Reader;
  Tensor tensor_;
  const Lookup* lookup_ = nullptr;
};

/// A gradient or rows: a list or contiguous range of floats in row-major order, or a Tensor of the
/// right shape and any real float dtype.
class FloatView {
 public:
  FloatView(std::initializer_list<float> values)
      : tensor_(Tensor::borrow(values.begin(), {std::ssize(values)})), flat_(true) {}
  template <class Range>
  requires(std::is_same_v<detail::ElementOf<Range>, float>) FloatView(const Range& values)
      : tensor_(Tensor::borrow(std::data(values), {std::ssize(values)})), flat_(true) {}
  FloatView(Tensor values) : tensor_(std::move(values)) {}

 private:
  friend class detail::Variable;
  Tensor tensor_;
  bool flat_ = false;
};

// NOLINTEND(google-explicit-constructor)

}  // namespace gradsum
