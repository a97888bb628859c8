#include <gmock/gmock.h>
#include <gradsum/core/tensor.h>

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "tests/core/counting.h"
#include "tests/support/errors.h"

namespace gradsum {
namespace {

using test::counting;
using test::error_of;
using test::ints;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST(Tensor, IsRowMajorAndSharedByItsCopiesButNotByAClone) {
  const Tensor tensor = Tensor::zeros({2, 1, 3}, DType::int32);
  EXPECT_EQ(tensor.strides(), (Strides{3, 3, 1}));
  const Tensor clone = tensor.clone();
  Tensor(tensor).data<std::int32_t>()[4] = 7;
  EXPECT_THAT(ints(tensor), ElementsAre(0, 0, 0, 0, 7, 0));
  EXPECT_THAT(ints(clone), ElementsAre(0, 0, 0, 0, 0, 0));
}

TEST(Tensor, WithNoAxesHoldsOneElement) {
  const Tensor scalar = Tensor::full({}, 5, DType::int32);
  EXPECT_EQ(scalar.rank(), 0);
  EXPECT_THAT(ints(scalar.clone()), ElementsAre(5));
  EXPECT_THAT(ints(scalar.broadcast_to({1, 2})), ElementsAre(5, 5));
  EXPECT_EQ(scalar.reshape({1, -1}).reshape({}).shape(), Shape{});
  EXPECT_THAT(error_of([&] { scalar.slice(0, 0, 1); }), HasSubstr("shape () has no axis 0"));
}

TEST(Tensor, WithNoElementsKeepsItsShapeThroughEveryOperation) {
  const Tensor empty = Tensor::full({2, 0, 5}, 1);
  EXPECT_TRUE(empty.defined());
  EXPECT_THAT(empty.to_vector<float>(), IsEmpty());
  EXPECT_EQ(empty.clone().astype(DType::float16).shape(), (Shape{2, 0, 5}));
  EXPECT_EQ(empty.transpose(0, 2).slice(0, 1, 4).shape(), (Shape{3, 0, 2}));
  EXPECT_EQ(empty.reshape({-1, 7}).shape(), (Shape{0, 7}));
  EXPECT_EQ(Tensor::from(std::vector<float>{}).shape(), Shape{0});
}

TEST(Tensor, WhenAbsentIsRefusedByName) {
  const Tensor absent;
  EXPECT_FALSE(absent.defined());
  EXPECT_EQ(absent.size(), 0);
  EXPECT_THAT(error_of([&] { absent.clone(); }), AllOf(HasSubstr("clone"), HasSubstr("absent")));
  EXPECT_THAT(error_of([&] { absent.to_vector<float>(); }), HasSubstr("absent"));
  EXPECT_THAT(error_of([&] { absent.astype(DType::float32); }), HasSubstr("absent"));
  EXPECT_THAT(error_of([&] { absent.reshape({0}); }), HasSubstr("absent"));
  EXPECT_THAT(error_of([&] { absent.broadcast_to({2}); }), HasSubstr("absent"));
  EXPECT_THAT(error_of([&] { counting({}).copy_from(absent); }), HasSubstr("the source"));
  EXPECT_THAT(error_of([&] { absent.copy_from(counting({})); }), HasSubstr("the destination"));
}

TEST(Tensor, GivesItsDataOnlyAsItsOwnDtype) {
  EXPECT_THAT(error_of([] { counting({2}).data<float>(); }),
              AllOf(HasSubstr("float32"), HasSubstr("int32")));
}

TEST(Tensor, TooLargeForMemoryThrowsError) {
  constexpr std::int64_t huge = std::int64_t{1} << 62;
  EXPECT_THAT(error_of([] { Tensor::empty({huge}, DType::float64); }), HasSubstr("2^64 bytes"));
  EXPECT_THAT(error_of([] { Tensor::empty({huge}, DType::float16); }), HasSubstr("out of memory"));
}

TEST(Borrow, SeesAndWritesTheCallersMemoryByItsStrides) {
  std::array<std::int32_t, 6> memory = {0, 1, 2, 3, 4, 5};
  const Tensor tensor =
      Tensor::borrow(&memory[2], {2, 2}, DType::int32, {.strides = Strides{-2, 3}});
  EXPECT_THAT(ints(tensor), ElementsAre(2, 5, 0, 3));
  tensor.copy_from(Tensor::from<std::int32_t>({-1, -2}));
  EXPECT_THAT(memory, ElementsAre(-1, 1, -1, -2, 4, -2));
}

TEST(Borrow, OfConstMemoryIsReadOnlyInEveryView) {
  const std::array<std::int32_t, 2> memory = {1, 2};
  const Tensor view = Tensor::borrow(memory.data(), {2}).reshape({1, 2}).transpose();
  EXPECT_EQ(view.data<const std::int32_t>(), memory.data());
  EXPECT_THAT(error_of([&] { view.data<std::int32_t>(); }), HasSubstr("read-only"));
  EXPECT_THAT(error_of([&] { view.copy_from(counting({})); }), HasSubstr("read-only"));
  EXPECT_TRUE(view.clone().writable());
}

TEST(Borrow, HoldsTheOwnerUntilTheLastViewIsGone) {
  auto owner = std::make_shared<std::array<float, 4>>();
  const std::weak_ptr<void> watcher = owner;
  Tensor view = Tensor::borrow(owner->data(), {4}, DType::float32, {.owner = owner}).slice(0, 1, 3);
  owner.reset();
  EXPECT_FALSE(watcher.expired());
  view = {};
  EXPECT_TRUE(watcher.expired());
}

TEST(Borrow, RefusesNullOrMisalignedMemoryAndTooFewStrides) {
  alignas(8) const std::array<char, 32> memory{};
  const auto borrow = [](const void* data, DType dtype, const BorrowOptions& options = {}) {
    return error_of([&] { Tensor::borrow(data, {1, 2}, dtype, options); });
  };
  EXPECT_THAT(borrow(nullptr, DType::float32), HasSubstr("null"));
  EXPECT_THAT(borrow(&memory[4], DType::float64), HasSubstr("aligned to 8"));
  EXPECT_THAT(borrow(&memory[0], DType::int32, {.strides = Strides{1}}), HasSubstr("each axis"));
  EXPECT_NO_THROW(Tensor::borrow(&memory[4], {2}, DType::complex64, {}));
  EXPECT_NO_THROW(Tensor::borrow(nullptr, {0, 2}, DType::float32, {}));
}

}  // namespace
}  // namespace gradsum
