#include "tests/kernels/support.h"

#include <hwy/targets.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <numeric>

#include "core/src/dtypes.h"
#include "core/src/layout.h"
#include "core/src/memory.h"

namespace gradsum::test {

using Complex = std::complex<double>;

void on_every_instruction_set(const std::function<void()>& body) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
    hwy::SetSupportedTargetsForTest(0);
  }
}

std::vector<std::int64_t> all_widths() {
  std::vector<std::int64_t> widths(70);
  std::iota(widths.begin(), widths.end(), 1);
  widths.insert(widths.end(), {127, 128, 129, 300});
  return widths;
}

std::int64_t below(Random& random, std::int64_t bound) {
  return static_cast<std::int64_t>(random() % static_cast<std::uint64_t>(bound));
}

Ids skewed_ids(Random& random, std::int64_t count, std::int64_t rows) {
  Ids ids(count);
  for (std::int64_t& id : ids) id = below(random, 1 + below(random, 1 + below(random, rows)));
  return ids;
}

Floats random_floats(Random& random, std::size_t count) {
  Floats values(count);
  for (float& value : values) value = static_cast<float>(below(random, 1 << 24)) * 0x1p-23F - 1;
  return values;
}

Tensor whole_numbers(Random& random, const Shape& shape, DType dtype) {
  std::vector<double> parts(shape.elements() * (is_complex(dtype) ? 2 : 1));
  for (double& part : parts) part = static_cast<double>(below(random, 201) - 100);
  const DType wide = is_complex(dtype) ? DType::complex128 : DType::float64;
  return Tensor::borrow(parts.data(), shape, wide, {}).astype(dtype).clone();
}

Tensor random_view(Random& random, const Tensor& tensor) {
  const std::int64_t layout = tensor.rank() == 0 || tensor.size() == 0 ? 0 : below(random, 4);
  Tensor view;
  if (layout == 0) {
    const std::int64_t offset = below(random, 16);
    const std::int64_t end = offset + tensor.size();
    view = Tensor::empty({end}, tensor.dtype()).slice(0, offset, end).reshape(tensor.shape());
  } else {
    const auto axis = static_cast<int>(below(random, tensor.rank()));
    Shape shape = tensor.shape();
    const std::int64_t size = shape[axis];
    if (layout == 1) {
      shape[axis] *= 2;
      view = Tensor::empty(shape, tensor.dtype()).slice(axis, 1, 2 * size, 2);
    } else if (layout == 2) {
      view = Tensor::empty(shape, tensor.dtype()).slice(axis, size - 1, -1, -1);
    } else {
      std::swap(shape[0], shape[axis]);
      view = Tensor::empty(shape, tensor.dtype()).transpose(0, axis);
    }
  }
  view.copy_from(tensor);
  return view;
}

Tensor fenced(const Tensor& tensor, bool at_end) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t usable = (size_bytes(tensor) / page + 1) * page;
  const auto memory = map_zeros(usable + 2 * page, Pages::small);
  std::byte* begin = memory.get() + page;
  EXPECT_EQ(mprotect(memory.get(), page, PROT_NONE), 0);
  EXPECT_EQ(mprotect(begin + usable, page, PROT_NONE), 0);
  Tensor copy = Tensor::borrow(at_end ? begin + usable - size_bytes(tensor) : begin, tensor.shape(),
                               tensor.dtype(), {.owner = memory});
  copy.copy_from(tensor);
  return copy;
}

ExactSum::ExactSum(const Shape& shape) : sum_(Tensor::zeros(shape, DType::complex128)) {}

ExactSum& ExactSum::add(const Tensor& dense) {
  auto* sum = sum_.data<Complex>();
  for (const Complex& value : dense.astype(DType::complex128).to_vector<Complex>()) *sum++ += value;
  return *this;
}

ExactSum& ExactSum::add(const IndexedSlices& slices) {
  const auto values = slices.values().astype(DType::complex128).to_vector<Complex>();
  const std::int64_t width = slices.row_shape().elements();
  auto* sum = sum_.data<Complex>();
  auto value = values.begin();
  for (const std::int64_t id : slices.ids().to_vector<std::int64_t>()) {
    for (std::int64_t column = 0; column < width; ++column) sum[id * width + column] += *value++;
  }
  return *this;
}

Tensor ExactSum::rounded(DType dtype) const {
  if (is_complex(dtype)) return sum_.astype(dtype);
  std::vector<double> reals;
  for (const Complex& value : sum_.to_vector<Complex>()) reals.push_back(value.real());
  return Tensor::from(reals, sum_.shape()).astype(dtype);
}

testing::AssertionResult same_bits(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape() || actual.dtype() != expected.dtype()) {
    return testing::AssertionFailure()
           << "expected " << to_string(expected.dtype()) << to_string(expected.shape()) << ", got "
           << to_string(actual.dtype()) << to_string(actual.shape());
  }
  const Tensor a = actual.contiguous();
  const Tensor b = expected.contiguous();
  const std::size_t item = element_bytes(a.dtype());
  for (std::size_t at = 0; at < size_bytes(a); at += item) {
    if (std::memcmp(a.address() + at, b.address() + at, item) != 0) {
      return testing::AssertionFailure()
             << "element " << at / item << " of " << to_string(a.dtype()) << to_string(a.shape())
             << " differs";
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace gradsum::test
