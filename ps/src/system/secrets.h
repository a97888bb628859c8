#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace gradsum::ps {

using Digest = std::array<std::byte, 32>;

/// Unpredictable.
Digest random_digest();
/// Unpredictable, and never 0.
std::uint64_t random_id();

/// Unpredictable text without spaces, for a token.
std::string random_secret();

/// HMAC-SHA256.
Digest sign(std::string_view key, std::span<const std::byte> message);
/// In constant time.
bool same(const Digest& a, const Digest& b);
/// The first 8 bytes of a signature with the empty key.
std::uint64_t fingerprint(std::span<const std::byte> message);

/// `given`, or GRADSUM_TOKEN if that is empty, without a byte order mark or white space around it.
std::string choose_token(std::string_view given);
/// The same from a file. Throws Error if it cannot be read or holds no token.
std::string read_token(const std::string& path);

}  // namespace gradsum::ps
