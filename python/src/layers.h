#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "python/src/held_gradient.h"
#include "worker/src/joint_pull.h"

// The forward and backward passes of gradsum.torch's layers. A backward pass gives each table's
// gradient, and pushes nothing.

namespace gradsum::python {

/// One pass of torch.nn.functional.embedding.
class EmbeddingPass {
 public:
  /// The id `padding` gets no gradient.
  EmbeddingPass(TablePointer table, const Tensor& ids, std::optional<std::int64_t> padding);

  /// Only once. `out` is as for FutureState::get.
  Tensor forward(const Tensor& out);
  HeldGradient backward(const Tensor& gradient) const;

 private:
  TablePointer table_;
  detail::TableState::Pulled pulled_;
  std::optional<std::int64_t> padding_;
};

/// Whether `row`, as it was pulled, is still what the table's init gives for `id`.
bool is_first_value(const TableOptions& table, std::int64_t id, std::span<const float> row);

/// A table whose rows are pooled.
struct BagTable {
  TablePointer table;
  /// Those of the batch's features that it serves, in the order of their columns in the result.
  std::vector<std::size_t> features;
  bool mean = false;
  /// This id is left out of its bag.
  std::optional<std::int64_t> padding{};
};

/// Bags of ids, laid out as in TorchRec's KeyedJaggedTensor: all of the first feature's, then all
/// of the second's, and so on.
struct BagBatch {
  Tensor ids;
  /// Where each bag starts in `ids`. An entry after those is where the last one ends. Without any,
  /// all bags have one size.
  Tensor offsets{};
  /// A factor for each id, or absent.
  Tensor weights{};
  std::size_t features = 1;
  /// Of each feature.
  std::size_t bags = 0;
  /// Where each feature's ids start, and where the last one's end. It is needed only if there are
  /// several, and the offsets are on a GPU.
  std::vector<std::int64_t> feature_bounds{};
};

/// With flat tensors of int64 and float32. Throws Error if their sizes or the features do not fit.
BagBatch checked_bags(std::span<const BagTable> tables, BagBatch batch);
/// For a checked batch whose offsets are not on a GPU: where each bag starts, and where the last
/// one ends.
std::vector<std::int64_t> bounds_of(const BagBatch& batch);
[[noreturn]] void fail_offsets(std::int64_t ids);
/// Of the result.
std::int64_t columns_of(std::span<const BagTable> tables);
/// As float32.
Tensor checked_gradient(const Tensor& gradient, const Shape& shape);

/// One pass of EmbeddingBags on several tables, on the host. The batch is checked. The result has a
/// row for each bag of a feature, in which the tables' features stand side by side.
class BagPass {
 public:
  BagPass(std::span<const BagTable> tables, const BagBatch& batch);

  Tensor forward();
  /// A gradient for each table.
  std::vector<HeldGradient> backward(const Tensor& gradient) const;

 private:
  /// One table's ids. Its bags that are not empty are numbered from 0.
  struct Part {
    TablePointer table;
    std::shared_ptr<detail::LookupState> lookup{};
    /// Where each bag starts among the ids, and where the last one ends.
    std::vector<std::uint32_t> bounds{};
    /// Where each bag's row starts among the floats of the result.
    std::vector<std::int64_t> targets{};
    /// For each id, or none if all are 1.
    std::vector<float> factors{};
  };

  void add_part(const BagTable& table, const BagBatch& batch, std::span<const std::int64_t> bounds,
                std::int64_t first_column, std::vector<std::int64_t>& ids);

  std::vector<Part> parts_;
  std::int64_t bags_;
  std::int64_t columns_;
  bool has_empty_bags_ = false;
};

}  // namespace gradsum::python
