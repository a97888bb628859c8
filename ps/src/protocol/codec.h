#pragma once

#include "ps/src/protocol/frame.h"
#include "ps/src/protocol/message.h"
#include "ps/src/protocol/signal.h"

namespace gradsum::ps {

/// The frame shares the message's arrays. The peer is the transport's to convey.
Frame encode(const Message& message);

/// Throws Error unless `frame` is a whole message and nothing more. What it allocates is bounded by
/// the frame's size.
Message decode(const Frame& frame, int peer);

Frame encode_signal(const Signal& signal);
Signal decode_signal(const Frame& frame);

}  // namespace gradsum::ps
