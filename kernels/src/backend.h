#pragma once

#include <gradsum/kernels/add_n.h>
#include <gradsum/kernels/optimizer.h>

#include <span>
#include <string_view>

namespace gradsum {

struct MatrixProduct;
struct Pass;

enum class Rounding : std::uint8_t { to_dtype, none };

/// Bags that have passed their checks. The tensors are contiguous.
struct PackedBags {
  /// int64.
  Tensor ids;
  /// int64: the start of each bag, and then the end of the last.
  Tensor bounds;
  /// Absent, or of the sum_dtype.
  Tensor weights;
  /// The table's height, if the ids have been held against one.
  std::optional<std::int64_t> rows;
};

/// What the public kernels ask of a kind of device. They have checked devices, shapes, dtypes and
/// ids. Unless a call says otherwise, inputs may have any strides and may overlap the output.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Throws Error naming an id outside [0, rows). `ids` is contiguous int64.
  virtual void require_ids_below(const Tensor& ids, std::int64_t rows,
                                 std::string_view operation) const = 0;
  /// `values` is contiguous float32.
  virtual bool all_finite(const Tensor& values) const = 0;

  /// The deduplicated sum of one or more slices, with the first one's `rows`. Without rounding, the
  /// values are of the sum_dtype. A defined `inverse` is contiguous, and receives each id's place.
  virtual IndexedSlices merge(std::span<const IndexedSlices> inputs, Rounding rounding,
                              const Tensor& inverse, ThreadPool* pool) const = 0;
  virtual void oneside_add(const IndexedSlices& slices, const Tensor& dense,
                           ThreadPool* pool) const = 0;
  /// `ids` is contiguous int64, and `out` is contiguous and overlaps neither input.
  virtual void gather(const Tensor& table, const Tensor& ids, const Tensor& out,
                      ThreadPool* pool) const = 0;
  /// out = the sum of `inputs`, none of which is absent.
  virtual void add_n(std::span<const Gradient> inputs, const Tensor& out,
                     ThreadPool* pool) const = 0;

  /// Row g of `out` = the weighted sum of the rows of bag g. `out` is contiguous, overlaps no
  /// input, and has the table's dtype or its sum_dtype.
  virtual void sum_bags(const Tensor& table, const PackedBags& bags, const Tensor& out,
                        ThreadPool* pool) const = 0;
  /// For each distinct id, the sum of its bags' rows of `gradient`, each times the conjugate
  /// weight.
  virtual IndexedSlices sum_bags_by_id(const Tensor& gradient, const PackedBags& bags,
                                       ThreadPool* pool) const = 0;

  virtual void run_pass(const Pass& pass, const Device& device, ThreadPool* pool) const = 0;
  virtual void multiply_matrices(const MatrixProduct& product, const Device& device,
                                 ThreadPool* pool) const = 0;

  /// Applies row i of `gradients`, of shape (ids, width), to row ids[i] of `table`, in which each
  /// row's values are followed by their state. All are contiguous, and the ids are distinct.
  /// `step` is the t of the rule. The result is as that of cpu::update_rows.
  virtual bool update_rows(const Optimizer& optimizer, std::int64_t step, const Tensor& table,
                           const Tensor& ids, const Tensor& gradients, ThreadPool* pool) const = 0;
};

const Backend& backend(const Device& device);

}  // namespace gradsum
