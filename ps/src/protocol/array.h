#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/src/recycling.h"

namespace gradsum::ps {

/// Read-only elements that keep their memory alive, so that a message carries them with no copy.
template <class T>
class Array {
 public:
  Array() = default;
  Array(std::shared_ptr<const void> owner, std::span<const T> elements)
      : owner_(std::move(owner)), elements_(elements) {}
  template <class Allocator = std::allocator<T>>
  explicit Array(std::vector<T, Allocator> elements) {
    auto owned = make_recycled<std::vector<T, Allocator>>(std::move(elements));
    elements_ = *owned;
    owner_ = std::move(owned);
  }

  const T* data() const { return elements_.data(); }
  std::size_t size() const { return elements_.size(); }
  std::span<const T> span() const { return elements_; }
  const std::shared_ptr<const void>& owner() const { return owner_; }
  Array part(std::size_t begin, std::size_t end) const {
    return {owner_, elements_.subspan(begin, end - begin)};
  }

 private:
  std::shared_ptr<const void> owner_;
  std::span<const T> elements_;
};

using Bytes = Array<std::byte>;

}  // namespace gradsum::ps
