#pragma once

#include <memory>
#include <vector>

#include "ps/src/checkpoint/file_system.h"
#include "ps/src/shard/shard.h"

namespace gradsum::fuzz {

/// A server's, with limits that keep each input quick.
ps::ShardOptions small_shard(std::shared_ptr<ps::FileSystem> files);

/// What a lone worker sends for a few steps and then two saves to "/saves", the second an
/// increment: one list for each of a range of tables and parameters.
std::vector<std::vector<ps::Request>> sample_jobs();

/// The answer to worker 0. Throws Error if that is a refusal or there is none.
ps::Reply ask(ps::Shard& shard, ps::Request request);

}  // namespace gradsum::fuzz
