#pragma once

#include <gpu_launch.h>
#include <gradsum/core/tensor.h>

#include <algorithm>
#include <cstdint>

#include "core/src/host_device.h"

namespace gradsum::gpu {

/// A number of rows that the host need not know.
struct RowCount {
  /// `count` is absent if there are exactly `most`, and otherwise one int64 on the GPU.
  explicit RowCount(std::int64_t most_rows, const Tensor& count = {})
      : most(most_rows), exact(reinterpret_cast<const std::int64_t*>(count.address())) {}

  /// Only for a kernel.
  GRADSUM_HD std::int64_t get() const { return exact != nullptr ? *exact : most; }

  std::int64_t most;
  const std::int64_t* exact;
};

template <class Body>
struct EachRow {
  GRADSUM_KERNEL void operator()(std::int64_t thread) const {
    const std::int64_t end = rows.get() * lanes;
    for (std::int64_t index = thread; index < end; index += threads) {
      const std::int64_t row = index / lanes;
      body(row, index - row * lanes);
    }
  }

  RowCount rows;
  std::int64_t lanes;
  std::int64_t threads;
  Body body;
};

/// Queues body(row, lane) for each row and each of its `lanes`. The threads fill a large GPU and
/// take turns through the rows, so rows that are not there cost nothing.
template <class Body>
void launch_rows(const Device& device, RowCount rows, std::int64_t lanes, const Body& body) {
  const std::int64_t threads = std::min<std::int64_t>(rows.most * lanes, 1 << 20);
  launch(device, threads, EachRow<Body>{rows, lanes, threads, body});
}

}  // namespace gradsum::gpu
