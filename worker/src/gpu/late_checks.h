#pragma once

#include <gradsum/core/error.h>

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "core/src/gpu/readback.h"

namespace gradsum::detail {

/// Checks of what a GPU has yet to compute. Making them at once would make each call wait for its
/// stream, so they are made when their numbers have come, and at the latest when the step ends.
class LateChecks {
 public:
  /// It throws Error if the check fails.
  using Check = std::function<void(std::span<const std::int64_t>)>;

  /// Without a `check`, the numbers are only waited for with the others.
  void add(std::shared_ptr<const gpu::Readback> numbers, Check check = {});
  /// Makes those that are ready, or with `wait` all. Of those that fail, it throws the first.
  void run(bool wait);

 private:
  struct Pending {
    std::shared_ptr<const gpu::Readback> numbers;
    Check check;
  };

  void make(bool wait);

  std::deque<Pending> pending_;
  std::optional<Error> failure_;
};

}  // namespace gradsum::detail
