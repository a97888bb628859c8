#pragma once

#include <gmock/gmock.h>
#include <gradsum/gradsum.h>
#include <gtest/gtest.h>

#include <vector>

#include "tests/support/errors.h"

namespace gradsum::test {

using Ids = std::vector<std::int64_t>;
using Floats = std::vector<float>;

/// Width 1 and SGD with lr 1, so that a row is minus the sum of its gradients.
inline TableOptions counter(const char* name = "t", Reduce reduce = Reduce::sum) {
  return {.name = name, .dim = 1, .optimizer = Sgd{.lr = 1}, .reduce = reduce};
}

inline Floats rows(const Table& table, const Ids& ids) {
  return table.pull(ids).to_vector<float>();
}

inline void barrier(Worker& worker) { static_cast<void>(worker.allreduce(Tensor::zeros({1}))); }

}  // namespace gradsum::test
