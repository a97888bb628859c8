#include "ps/src/protocol/codec.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "tests/support/errors.h"

namespace gradsum::ps {
namespace {

using test::error_of;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::byte> to_bytes(const Frame& frame) {
  const auto head = encode_head(frame);
  std::vector<std::byte> bytes(head.begin(), head.end());
  for (const Bytes& array : frame.arrays) {
    bytes.insert(bytes.end(), array.span().begin(), array.span().end());
    bytes.resize(padded(bytes.size()));
  }
  return bytes;
}

Message from_bytes(const std::vector<std::byte>& bytes) {
  const Bytes all(bytes);
  const Head head = decode_head(all.span());
  return decode(attach_body(head, all.part(head.head_bytes, all.size())), 3);
}

Message request(Request body) { return Envelope<Request>{.call = 9, .body = std::move(body)}; }
Message reply(Reply body) { return Envelope<Reply>{.call = 9, .body = std::move(body)}; }

Step sample_step() {
  return {.number = 4,
          .updates = {{.table = 1,
                       .pushed = true,
                       .ids = Array(std::vector<std::int64_t>{-1, (1LL << 53) + 1, 5}),
                       .gradients = Array(std::vector<float>{1, 2, 3})},
                      {.table = 2, .lr = 0.25, .optimizer = Sgd{}}}};
}

std::vector<Message> samples() {
  return {
      request(Declare{.declaration = TableOptions{.name = "t", .dim = 2, .rows = 5}}),
      request(Declare{.declaration = ParameterOptions{.name = "p", .shape = {2, 3}}}),
      request(Pull{2, Array(std::vector<std::int64_t>{1, 2})}),
      request(Pulls{{{2, Array(std::vector<std::int64_t>{1, 2})}, {3}}}),
      request(Pull{.table = 2, .batch = {5, 6, 7}, .ahead = true, .since = 8}),
      request(Warm{2, {5, 0, 7}}),
      request(Warm{.table = 2, .ids = Array(std::vector<std::int64_t>{1, 2})}),
      request(Offer{Meet{"pull", 0, "note"}}),
      request(Offer{}),
      request(Push{sample_step().updates[0]}),
      request(ListIds{2, 7, 9, true}),
      request(Erase{2, Array(std::vector<std::int64_t>{1}), false}),
      request(VerifyPart{"path", 7, {Sgd{}, Adam{}}}),
      request(ReadRows{2, Array(std::vector<std::int64_t>{1})}),
      request(Redefine{2, Adam{.decoupled_weight_decay = true}, 5, Normal{}, true, 9}),
      request(sample_step()),
      request(Meet{"broadcast", 7}),
      request(Leave{}),
      request(Probe{}),
      request(Abort{"why"}),
      request(WritePart{"folder", {7, 3, 1}, {{1, 0.5, 2, Array(std::vector<float>{1})}}, true, 4}),
      request(OpenSave{"folder", true, 2, 4, Array(std::vector{'m'})}),
      request(AbandonSave{7, "why", true}),
      request(NextSlice{}),
      request(Flush{sample_step().updates, Flush::When::together}),
      reply(SaveOpened{{7, 3, 1, "base", Array(std::vector<std::uint32_t>{0})}}),
      reply(SaveState{false, "why", true, false, "warning", {1, 2}}),
      reply(Found{"folder", Array(std::vector{'m'})}),
      reply(Progress{true, {1, 2}, {Array(std::vector<float>{1})}}),
      reply(RowSets{{{Array(std::vector<float>{1})}, {}}}),
      reply(ListedIds{Array(std::vector<std::int64_t>{1}), 3}),
      reply(StoredRows{Array(std::vector<float>{1}), 3}),
      reply(Done{}),
      reply(Rows{Array(std::vector<float>{1}), {}, Array(std::vector<std::uint32_t>{3}), 4}),
      reply(Met{Array(std::vector{0, 2}), Array(std::vector<std::int64_t>{5, 6})}),
      reply(Refused{"no"}),
      reply(Waiting{Array(std::vector{1})}),
      reply(Abort{"why"})};
}

TEST(Codec, AStepArrivesWithItsIdsWhole) {
  const auto got =
      std::get<Envelope<Request>>(from_bytes(to_bytes(encode(request(sample_step())))));
  EXPECT_EQ(got.peer, 3);
  EXPECT_EQ(got.call, 9U);
  const Step& step = std::get<Step>(got.body);
  EXPECT_EQ(step.number, 4U);
  ASSERT_EQ(step.updates.size(), 2U);
  const std::span ids = step.updates[0].ids.span();
  EXPECT_THAT(std::vector(ids.begin(), ids.end()), ElementsAre(-1, (1LL << 53) + 1, 5));
  EXPECT_EQ(step.updates[0].gradients.data()[2], 3);
  EXPECT_FALSE(step.updates[1].pushed);
  EXPECT_EQ(step.updates[1].lr, 0.25);
}

TEST(Codec, EveryOptionOfADeclarationArrives) {
  const std::vector<Optimizer> optimizers = {Sgd{1, 2, 3, true}, Adagrad{1, 2, 3, 4, 5},
                                             RowwiseAdagrad{1, 2, 3, 4, 5}, Adam{1, {2, 3}, 4, 5},
                                             Ftrl{1, 2, 3, 4, 5}};
  const std::vector<Initializer> inits = {Zeros{}, Constant{2}, Uniform{2, 3}, Normal{2, 3}};
  for (std::size_t i = 0; i < optimizers.size(); ++i) {
    for (const Declaration& sent : std::vector<Declaration>{
             TableOptions{"a\"\n", 3, 4, optimizers[i], inits[i % 4], Reduce::mean, 5},
             ParameterOptions{"b", {3, 4}, optimizers[i], inits[i % 4], Reduce::mean, 5, true}}) {
      const Message got = from_bytes(to_bytes(encode(request(Declare{.declaration = sent}))));
      EXPECT_EQ(describe(std::get<Declare>(std::get<0>(got).body).declaration), describe(sent));
    }
  }
}

TEST(Codec, APullHasTheDocumentedBytes) {
  const std::vector<std::byte> bytes = to_bytes(
      encode(request(Pull{2, Array(std::vector<std::int64_t>{7}), false, {3, 4, 1}, true})));
  std::vector<int> values;
  for (const std::byte byte : bytes) values.push_back(std::to_integer<int>(byte));
  values.erase(values.begin() + 24, values.begin() + 32);  // the checksum
  EXPECT_EQ(values, (std::vector<int>{'G', 'S', 'U', 'M', 4, 0, 1, 0, 9, 0, 0, 0, 0, 0, 0, 0,
                                      23,  0,   0,   0,   1, 0, 0, 0, 8, 0, 0, 0, 0, 0, 0, 0,
                                      2,   0,   0,   0,   0, 3, 0, 0, 0, 0, 0, 0, 0, 4, 0, 0,
                                      0,   1,   0,   0,   0, 1, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0}));
}

TEST(Codec, AnotherVersionIsRefusedByNumber) {
  std::vector<std::byte> bytes = to_bytes(encode(request(Leave{})));
  bytes[4] = std::byte{9};
  EXPECT_THAT(error_of([&] { from_bytes(bytes); }), HasSubstr("wire version 4, got 9"));
}

TEST(Codec, EveryTruncationAndEveryFlippedBitOfAHeadIsRefused) {
  for (const Message& message : samples()) {
    const std::vector<std::byte> bytes = to_bytes(encode(message));
    EXPECT_EQ(to_bytes(encode(from_bytes(bytes))), bytes);
    for (auto end = bytes.begin(); end != bytes.end(); ++end) {
      EXPECT_THROW(from_bytes({bytes.begin(), end}), Error);
    }
    for (std::size_t bit = 0; bit < 8 * decode_head(bytes).head_bytes; ++bit) {
      std::vector<std::byte> damaged = bytes;
      damaged[bit / 8] ^= std::byte{1} << (bit % 8);
      EXPECT_THROW(from_bytes(damaged), Error);
    }
  }
}

TEST(Codec, ArbitraryFieldsAreRefusedOrMeanExactlyThemselves) {
  std::mt19937 random(1);
  const std::vector<Message> messages = samples();
  int refused = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    Frame frame = encode(messages[random() % messages.size()]);
    if (random() % 4 == 0)
      frame.kind = static_cast<std::uint16_t>(random() % 8 + random() % 2 * 256);
    if (!frame.fields.empty()) {
      frame.fields[random() % frame.fields.size()] = static_cast<std::byte>(random());
    }
    try {
      EXPECT_EQ(to_bytes(encode(decode(frame, 0))), to_bytes(frame));
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 500);
}

}  // namespace
}  // namespace gradsum::ps
