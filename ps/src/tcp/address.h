#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gradsum::ps {

struct Address {
  /// A name or a number; IPv6 without brackets.
  std::string host{};
  std::uint16_t port = 0;
};

/// Reads "host:port" or "[IPv6]:port". Throws Error, starting with `operation`, for anything else.
Address parse_address(std::string_view text, std::string_view operation);
std::string to_string(const Address& address);

/// For a host that is a number.
inline bool is_loopback(std::string_view host) { return host.starts_with("127.") || host == "::1"; }

/// The IPv4 address of a network interface. With no name, of the first that is running and is not
/// loopback. Throws Error, listing the interfaces, if there is none.
std::string interface_host(const std::string& name);

}  // namespace gradsum::ps
