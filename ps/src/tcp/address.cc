#include "ps/src/tcp/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <memory>
#include <system_error>

#include "core/src/fail.h"

namespace gradsum::ps {

Address parse_address(std::string_view text, std::string_view operation) {
  if (const std::size_t colon = text.rfind(':'); colon != std::string_view::npos) {
    std::string_view host = text.substr(0, colon);
    const bool bracketed = host.starts_with('[') && host.ends_with(']');
    if (bracketed) host = host.substr(1, host.size() - 2);
    const std::string_view forbidden("[]/, \t\r\n\0:", bracketed ? 9 : 10);
    std::uint16_t port = 0;
    const char* end = text.data() + text.size();
    const std::from_chars_result read = std::from_chars(text.data() + colon + 1, end, port);
    if (read.ec == std::errc() && read.ptr == end && !host.empty() && host.size() < 256 &&
        host.find_first_of(forbidden) == std::string_view::npos) {
      return {std::string(host), port};
    }
  }
  fail("{}: expected HOST:PORT or [IPV6]:PORT, with a port up to 65535, got {:?}", operation,
       text.substr(0, 300));
}

std::string to_string(const Address& address) {
  const bool is_v6 = address.host.find(':') != std::string::npos;
  return fmt::format("{}:{}", is_v6 ? "[" + address.host + "]" : address.host, address.port);
}

std::string interface_host(const std::string& name) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail("getifaddrs: {}", std::generic_category().message(errno));
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  std::string others;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    const bool outward = (entry->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING;
    if (name.empty() ? outward : name == entry->ifa_name) {
      std::array<char, INET_ADDRSTRLEN> text{};
      return inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr,
                       text.data(), text.size());
    }
    others += fmt::format("{}{}", others.empty() ? "" : ", ", entry->ifa_name);
  }
  fail("run: expected tcp_interface to name an interface with an IPv4 address ({}), got {:?}",
       others, name.substr(0, 100));
}

}  // namespace gradsum::ps
