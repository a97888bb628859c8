#include "ps/src/tcp/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include <cstring>
#include <system_error>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/system/secrets.h"

namespace gradsum::ps {
namespace {

std::shared_ptr<Tls> new_tls() {
  std::shared_ptr<Tls> tls(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  if (!tls || SSL_CTX_set_min_proto_version(tls.get(), TLS1_3_VERSION) != 1)
    fail("OpenSSL has no TLS 1.3");
  return tls;
}

void require_usable(int status, const char* what, const std::string& path) {
  if (status == 1) return;
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  fail("cannot use {:?} as a TLS {}: {}", path, what,
       access(path.c_str(), R_OK) != 0 ? std::generic_category().message(errno)
       : reason != nullptr             ? reason
                                       : "it is damaged");
}

/// Where a context keeps its key.
int key_place() {
  static const int place = SSL_CTX_get_ex_new_index(0, nullptr, nullptr, nullptr, nullptr);
  return place;
}

/// OpenSSL has room for 256 bytes or more.
unsigned give_key(SSL* ssl, const char* /*name*/, unsigned char* out, unsigned /*room*/) {
  std::memcpy(out, SSL_CTX_get_ex_data(SSL_get_SSL_CTX(ssl), key_place()), sizeof(Digest));
  return sizeof(Digest);
}

}  // namespace

std::shared_ptr<Tls> server_tls(const std::string& certificate_file, const std::string& key_file) {
  std::shared_ptr<Tls> tls = new_tls();
  require_usable(SSL_CTX_use_certificate_chain_file(tls.get(), certificate_file.c_str()),
                 "certificate", certificate_file);
  require_usable(SSL_CTX_use_PrivateKey_file(tls.get(), key_file.c_str(), SSL_FILETYPE_PEM), "key",
                 key_file);
  if (SSL_CTX_check_private_key(tls.get()) == 1) return tls;
  fail("the TLS key {:?} does not belong to the certificate {:?}", key_file, certificate_file);
}

std::shared_ptr<Tls> client_tls(const std::string& ca_file) {
  std::shared_ptr<Tls> tls = new_tls();
  require_usable(SSL_CTX_load_verify_locations(tls.get(), ca_file.c_str(), nullptr), "authority",
                 ca_file);
  return tls;
}

std::shared_ptr<Tls> secret_tls(const std::string& secret) {
  const auto both = std::make_shared<std::pair<std::shared_ptr<Tls>, Digest>>(
      new_tls(), sign(secret, std::as_bytes(std::span("TLS"))));
  Tls* tls = both->first.get();
  SSL_CTX_set_ex_data(tls, key_place(), &both->second);
  SSL_CTX_set_psk_server_callback(tls, give_key);
  SSL_CTX_set_psk_client_callback(
      tls, [](SSL* ssl, const char* hint, char* name, unsigned /*name_room*/, unsigned char* out,
              unsigned room) {
        std::memcpy(name, "worker", sizeof "worker");
        return give_key(ssl, hint, out, room);
      });
  SSL_CTX_set_num_tickets(tls, 0);
  return {both, tls};
}

}  // namespace gradsum::ps
