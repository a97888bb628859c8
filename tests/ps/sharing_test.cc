#include "ps/src/sharing/sharing.h"

#include <gmock/gmock.h>

#include <sys/stat.h>
#include <algorithm>
#include <deque>
#include <set>

#include "ps/src/protocol/codec.h"
#include "ps/src/sharing/segment.h"
#include "tests/support/errors.h"

namespace gradsum::ps {
namespace {

using test::error_of;
using testing::HasSubstr;

/// Two ends of a connection in one process. The first has handed its segment to the second.
struct SharingEnds : testing::Test {
  SharingEnds() {
    pass(0, rows_frame(0));
    for (; !control.empty(); control.pop_front())
      ends[control.front().first]->unpack(control.front().second);
  }

  Frame rows_frame(float value) const {
    constexpr std::size_t count = 4096;
    std::shared_ptr<std::byte> block = memory[0]->buffers().allocate(count * sizeof(float));
    const std::span values(reinterpret_cast<float*>(block.get()), count);
    std::ranges::fill(values, value);
    return encode(Envelope<Reply>{.body = Rows{{std::move(block), values}}});
  }

  Frame pass(int from, Frame frame) {
    ends[from]->pack(frame);
    EXPECT_TRUE(ends[1 - from]->unpack(frame));
    return frame;
  }

  /// What the second end says to a frame of one array with this ledger.
  std::string refusal(std::vector<std::uint64_t> ledger) {
    const auto owned = std::make_shared<std::vector<std::uint64_t>>(std::move(ledger));
    Frame frame = {.kind = 0x4000,
                   .arrays = {Bytes(), Bytes(owned, std::as_bytes(std::span(*owned)))}};
    return error_of([&] { ends[1]->unpack(frame); });
  }

  std::unique_ptr<Sharing> make_end(int side) {
    return std::make_unique<Sharing>(memory[side], true, [this, side](Frame frame) {
      control.emplace_back(1 - side, std::move(frame));
    });
  }

  std::array<std::shared_ptr<SharedMemory>, 2> memory = {
      std::make_shared<SharedMemory>(true, nullptr), std::make_shared<SharedMemory>(true, nullptr)};
  std::deque<std::pair<int, Frame>> control;
  std::array<std::unique_ptr<Sharing>, 2> ends = {make_end(0), make_end(1)};
};

float first_value(const Frame& frame) {
  return std::get<Rows>(std::get<Envelope<Reply>>(decode(frame, 0)).body).values.data()[0];
}

TEST_F(SharingEnds, ALentArrayStaysUntilItIsGivenBackAndIsThenUsedAgain) {
  Frame held = pass(0, rows_frame(1));
  ASSERT_EQ(held.borrowed.size(), 1U);
  std::set<const std::byte*> places;
  for (int i = 2; i < 100; ++i) {
    {
      const Frame next = pass(0, rows_frame(static_cast<float>(i)));
      EXPECT_EQ(first_value(next), i);
      places.insert(next.arrays[0].data());
    }
    pass(1, {});
  }
  EXPECT_EQ(first_value(held), 1);
  EXPECT_EQ(places.size(), 1U);
}

TEST_F(SharingEnds, WhatWasLentOnAConnectionThatHasEndedIsNeverWrittenAgain) {
  const Frame held = pass(0, rows_frame(1));
  ends[0].reset();
  for (int i = 0; i < 10; ++i) rows_frame(2);
  EXPECT_EQ(first_value(held), 1);
}

TEST_F(SharingEnds, ASenselessLedgerIsRefused) {
  EXPECT_THAT(refusal({}), HasSubstr("ends early"));
  EXPECT_THAT(refusal({1, 0, 0, 0}), HasSubstr("ends early"));
  EXPECT_THAT(refusal({1, 1, 0, 0, 8}), HasSubstr("no array 1"));
  EXPECT_THAT(refusal({1, 0, 0, Segment::bytes - 4, 8}), HasSubstr("no 8 bytes"));
  EXPECT_THAT(refusal({1, 0, 0, 8, UINT64_MAX}), HasSubstr("at offset 8"));
  EXPECT_THAT(refusal({0, 5}), HasSubstr("ticket 5"));
}

TEST_F(SharingEnds, IdsMayNotLieWhereTheirSenderCanStillChangeThem) {
  Frame frame = encode(Envelope<Request>{.body = Pull{}});
  frame.arrays[0] = rows_frame(0).arrays[0];
  EXPECT_THAT(error_of([&] { decode(pass(0, frame), 0); }), HasSubstr("only aligned rows"));
}

TEST(Handover, ACallerWithoutTheSecretIsNotAdmitted) {
  Giver giver;
  Taker stranger;
  ASSERT_TRUE(stranger.call({giver.invitation().name, random_digest()}));
  EXPECT_FALSE(giver.admit());
  Taker invited;
  ASSERT_TRUE(invited.call(giver.invitation()));
  EXPECT_TRUE(giver.admit());
}

TEST(Segment, AFreedBlockGivesUpItsPagesUnlessAReaderMayStillHaveThem) {
  const auto segment = std::make_shared<Segment>();
  const auto bytes_after_use = [&] {
    std::fill_n(segment->allocate(1 << 20).get(), 1 << 20, std::byte{7});
    struct stat status {};
    fstat(segment->descriptor(), &status);
    return status.st_blocks * 512;
  };
  EXPECT_EQ(bytes_after_use(), 0);
  segment->freeze();
  EXPECT_GE(bytes_after_use(), 1 << 20);
  EXPECT_EQ(*Segment::map_foreign(segment->descriptor()), std::byte{7});
}

TEST(Segment, FreedNeighboursJoinAndAFullOneGivesNothing) {
  const auto segment = std::make_shared<Segment>();
  std::array blocks = {segment->allocate(4096), segment->allocate(4096), segment->allocate(4096),
                       segment->allocate(4096)};
  const std::byte* first = blocks[0].get();
  for (const int place : {0, 2, 1}) blocks[place] = nullptr;
  EXPECT_EQ(segment->allocate(std::size_t{3} * 4096).get(), first);
  EXPECT_EQ(segment->allocate(Segment::bytes), nullptr);
}

}  // namespace
}  // namespace gradsum::ps
