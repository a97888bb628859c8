#include "ps/src/system/secrets.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <system_error>

#include "core/src/fail.h"

namespace gradsum::ps {
namespace {

constexpr std::size_t token_file_bytes_max = 4096;

std::uint64_t first_word(const Digest& digest) {
  std::uint64_t word = 0;
  std::memcpy(&word, digest.data(), sizeof word);
  return word;
}

std::string trim(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  const char* space = " \t\r\n";
  const std::size_t first = text.find_first_not_of(space);
  if (first == std::string_view::npos) return {};
  return std::string(text.substr(first, text.find_last_not_of(space) + 1 - first));
}

}  // namespace

Digest random_digest() {
  Digest digest{};
  if (RAND_bytes(reinterpret_cast<unsigned char*>(digest.data()), sizeof digest) != 1) {
    fail("OpenSSL has no source of random numbers");
  }
  return digest;
}

std::uint64_t random_id() { return first_word(random_digest()) | 1; }

std::string random_secret() {
  return fmt::format("{:x}{:x}{:x}", random_id(), random_id(), random_id());
}

Digest sign(std::string_view key, std::span<const std::byte> message) {
  Digest digest{};
  if (HMAC(EVP_sha256(), key.empty() ? "" : key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(message.data()), message.size(),
           reinterpret_cast<unsigned char*>(digest.data()), nullptr) == nullptr) {
    fail("OpenSSL cannot compute HMAC-SHA256");
  }
  return digest;
}

bool same(const Digest& a, const Digest& b) {
  return CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

std::uint64_t fingerprint(std::span<const std::byte> message) {
  return first_word(sign({}, message));
}

std::string choose_token(std::string_view given) {
  const char* inherited = std::getenv("GRADSUM_TOKEN");
  return trim(given.empty() && inherited != nullptr ? inherited : given);
}

std::string read_token(const std::string& path) {
  std::string text(token_file_bytes_max + 1, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (!file.is_open() || file.bad()) {
    fail("cannot read the token file {:?}: {}", path, std::generic_category().message(errno));
  }
  text.resize(static_cast<std::size_t>(file.gcount()));
  if (text.size() > token_file_bytes_max) {
    fail("the token file {:?} has more than {} bytes", path, token_file_bytes_max);
  }
  if (text.find('\0') != std::string::npos) {
    fail("the token file {:?} is binary or UTF-16; expected UTF-8 text", path);
  }
  text = trim(text);
  if (text.empty()) fail("the token file {:?} is empty", path);
  return text;
}

}  // namespace gradsum::ps
