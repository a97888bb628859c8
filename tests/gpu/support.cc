#include "tests/gpu/support.h"

#include <complex>

namespace gradsum::test {

void Gpu::SetUp() {
  try {
    device = Device::cuda();
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
}

Shape Gpu::random_shape(int rank_max) {
  constexpr std::array sizes = {1, 2, 3, 8, 16, 37};
  Shape shape;
  for (std::int64_t axis = below(rank_max + 1); axis > 0; --axis) {
    shape.push_back(below(40) == 0 ? 0 : sizes.at(below(shape.elements() > 200 ? 2 : 6)));
  }
  return shape;
}

Twin Gpu::make(const Shape& shape, DType dtype) {
  const int axis = shape.rank() > 0 ? static_cast<int>(below(shape.rank())) : 0;
  const std::int64_t kind = shape.elements() > 0 && shape.rank() > 0 ? below(8) : 7;
  Shape stored = shape;
  if (kind == 0) stored[axis] += 1;
  if (kind == 1) stored[axis] *= 2;
  if (kind == 2) std::swap(stored[axis], stored[shape.rank() - 1]);
  const auto view = [&](const Tensor& base) {
    if (kind == 0) return base.slice(axis, 1, stored[axis]);
    if (kind == 1) return base.slice(axis, 0, stored[axis], 2);
    if (kind == 2) return base.transpose(axis, shape.rank() - 1);
    return kind == 3 ? base.slice(axis, stored[axis] - 1, -1, -1) : base;
  };
  const bool complex = dtype == DType::complex64 || dtype == DType::complex128;
  std::vector<double> parts(stored.elements() * (complex ? 2 : 1));
  for (double& part : parts) part = static_cast<double>((1 + below(3)) * (below(2) * 2 - 1));
  const Tensor base =
      Tensor::borrow(parts.data(), stored, complex ? DType::complex128 : DType::float64, {})
          .astype(dtype)
          .clone();
  return {view(base), view(base.to(device))};
}

Twin Gpu::make_ids(const Shape& shape, std::int64_t limit) {
  std::vector<std::int64_t> ids(shape.elements());
  for (std::int64_t& id : ids) id = below(1 + below(limit));
  return twin(Tensor::from(ids, shape));
}

void expect_same(const Tensor& gpu, const Tensor& cpu, double tolerance) {
  ASSERT_TRUE(gpu.device().is_cuda());
  ASSERT_EQ(to_string(gpu.shape()), to_string(cpu.shape()));
  ASSERT_EQ(gpu.dtype(), cpu.dtype());
  if (cpu.dtype() == DType::int64) {
    ASSERT_TRUE(gpu.to_vector<std::int64_t>() == cpu.to_vector<std::int64_t>());
    return;
  }
  using Wide = std::complex<double>;
  const std::vector<Wide> got = gpu.to(Device()).astype(DType::complex128).to_vector<Wide>();
  const std::vector<Wide> expected = cpu.astype(DType::complex128).to_vector<Wide>();
  double largest = 0;
  for (const Wide value : expected) largest = std::max(largest, std::abs(value));
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (got[i] == expected[i] || std::abs(got[i] - expected[i]) <= tolerance * largest) continue;
    FAIL() << "element " << i << " of " << to_string(cpu.dtype()) << " " << to_string(cpu.shape())
           << " is " << got[i] << ", not " << expected[i];
  }
}

void expect_same(const IndexedSlices& gpu, const IndexedSlices& cpu) {
  expect_same(gpu.ids(), cpu.ids());
  expect_same(gpu.values(), cpu.values());
  EXPECT_EQ(gpu.rows(), cpu.rows());
}

}  // namespace gradsum::test
