#pragma once

#include <memory>
#include <string>

struct ssl_ctx_st;  // NOLINT(readability-identifier-naming): OpenSSL's SSL_CTX.

namespace gradsum::ps {

/// Certificates or a key for one side of TLS 1.3. Threads may share it.
using Tls = ssl_ctx_st;

/// These take PEM files, and throw Error naming one that is of no use.
std::shared_ptr<Tls> server_tls(const std::string& certificate_file, const std::string& key_file);
std::shared_ptr<Tls> client_tls(const std::string& ca_file);
/// For either side of a connection between two that know `secret`, and have no certificates.
std::shared_ptr<Tls> secret_tls(const std::string& secret);

}  // namespace gradsum::ps
