#pragma once

#include <memory>
#include <optional>
#include <span>

#include "worker/src/gpu/gpu_lookup.h"
#include "worker/src/step_gradient.h"

namespace gradsum::detail {

/// A gradient row for each distinct id of a lookup, on its GPU. It never changes.
struct GpuGradient {
  /// Without waiting, so perhaps with room for more rows.
  gpu::RowSums sums() const;
  /// Waits until their number is known.
  gpu::RowSums exact_sums() const;

  struct Peak {
    /// NaN, if there is one.
    float magnitude;
    std::int64_t row;
  };
  /// Waits. Its largest value.
  Peak peak() const;

  std::shared_ptr<const GpuLookup> lookup;
  // As in gpu::RowSums.
  Tensor values;
  Tensor counts;
  /// What GpuBackend::find_peak gives.
  std::shared_ptr<const gpu::Readback> found_peak;
};

/// What each position of a batch adds to its id's gradient, as in gpu::SegmentSum.
struct GradientTerms {
  /// float32, on the lookup's stream.
  Tensor values;
  Tensor rows{};
  Tensor weights{};
  /// This id gets no gradient.
  std::optional<std::int64_t> padding{};
};

// None of these waits for the GPU, except the last.

GpuGradient sum_terms(const std::shared_ptr<const GpuLookup>& lookup, const GradientTerms& terms);
/// The same ids and counts with other `values`, which are contiguous float32 on any device.
GpuGradient with_values(const GpuGradient& gradient, const Tensor& values);
/// Adds the rows of each id in the order in which they stand. `all` has no count, and repeats an id
/// only a few times. The last two arguments are as for a GpuLookup.
GpuGradient add_in_order(const gpu::RowSums& all, std::optional<std::int64_t> rows, int shards);
/// Room for so many ids, rows and counts.
gpu::RowSums allocate_sums(std::int64_t count, std::int64_t width, const Device& stream);
/// A view of some of them.
gpu::RowSums slice_sums(const gpu::RowSums& all, std::int64_t begin, std::int64_t end);
/// `from` may be on any device.
void copy_sums(const gpu::RowSums& from, const gpu::RowSums& to);

/// The same gradient on the host, without the ids that have none. `lookup` is the batch that it was
/// made for, or null.
StepGradient::Push download(Job& job, const GpuGradient& gradient,
                            std::shared_ptr<LookupState> lookup, const TableOptions& table);

}  // namespace gradsum::detail
