#include "ps/src/tcp/peer_user.h"

#include <fmt/format.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string>

#include "ps/src/system/unshared_descriptor.h"

namespace gradsum::ps {
namespace {

/// One end of a connection, in network byte order. An IPv4 address is kept as IPv6 maps it, since
/// the two ends of one connection may differ in family.
struct SocketEnd {
  bool is_v4() const { return words[0] == 0 && words[1] == 0 && words[2] == htonl(0xffff); }

  std::array<std::uint32_t, 4> words{};
  std::uint16_t port = 0;
};

/// `ask` is getsockname or getpeername.
std::optional<SocketEnd> end_of(int socket, int (*ask)(int, sockaddr*, socklen_t*)) {
  sockaddr_in6 six{};
  socklen_t size = sizeof six;
  if (ask(socket, reinterpret_cast<sockaddr*>(&six), &size) != 0) return std::nullopt;
  SocketEnd end = {.port = six.sin6_port};
  if (six.sin6_family == AF_INET6) {
    std::memcpy(end.words.data(), &six.sin6_addr, sizeof end.words);
    return end;
  }
  sockaddr_in four{};
  std::memcpy(&four, &six, sizeof four);
  return SocketEnd{{0, 0, htonl(0xffff), four.sin_addr.s_addr}, four.sin_port};
}

/// As /proc/net/tcp6 spells it, or else /proc/net/tcp.
std::string proc_spelling(const SocketEnd& end, bool six) {
  std::string text;
  for (std::size_t i = six ? 0 : 3; i < 4; ++i) text += fmt::format("{:08X}", end.words.at(i));
  return fmt::format("{}:{:04X}", text, ntohs(end.port));
}

std::optional<uid_t> owner_in_proc(const SocketEnd& local, const SocketEnd& remote, bool six) {
  const std::string start = fmt::format(": {} {} {:02X} ", proc_spelling(local, six),
                                        proc_spelling(remote, six), int{TCP_ESTABLISHED});
  std::ifstream table(six ? "/proc/net/tcp6" : "/proc/net/tcp");
  for (std::string line; std::getline(table, line);) {
    const std::size_t at = line.find(start);
    if (at == std::string::npos) continue;
    std::istringstream fields(line.substr(at + start.size()));
    std::string queues;
    std::string timer;
    std::string retransmits;
    uid_t user = 0;
    std::string probes;
    std::uint64_t inode = 0;
    fields >> queues >> timer >> retransmits >> user >> probes >> inode;
    if (inode != 0) return user;
  }
  return std::nullopt;
}

}  // namespace

std::optional<uid_t> peer_user(int socket) {
  const std::optional<uid_t> user = peer_user_from_netlink(socket);
  return user ? user : peer_user_from_proc(socket);
}

std::optional<uid_t> peer_user_from_netlink(int socket) {
  const std::optional<SocketEnd> own = end_of(socket, getsockname);
  const std::optional<SocketEnd> peer = end_of(socket, getpeername);
  if (!own || !peer) return std::nullopt;

  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header.nlmsg_len = sizeof request;
  request.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  request.body.sdiag_family = peer->is_v4() ? AF_INET : AF_INET6;
  request.body.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& wanted = request.body.id;
  wanted.idiag_sport = peer->port;
  wanted.idiag_dport = own->port;
  for (std::size_t from = peer->is_v4() ? 3 : 0, to = 0; from < 4; ++from, ++to) {
    wanted.idiag_src[to] = peer->words.at(from);
    wanted.idiag_dst[to] = own->words.at(from);
  }
  wanted.idiag_cookie[0] = wanted.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  const UnsharedDescriptor kernel(
      [] { return ::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG); });
  // The kernel has answered by the time that send returns. Where no connection has these addresses,
  // it answers with a listener on the peer's port, if there is one.
  if (kernel.get() < 0 || send(kernel.get(), &request, sizeof request, 0) < 0 ||
      recv(kernel.get(), &reply, sizeof reply, MSG_DONTWAIT) != sizeof reply ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || reply.body.idiag_state != TCP_ESTABLISHED ||
      reply.body.idiag_inode == 0) {
    return std::nullopt;
  }
  return reply.body.idiag_uid;
}

std::optional<uid_t> peer_user_from_proc(int socket) {
  const std::optional<SocketEnd> own = end_of(socket, getsockname);
  const std::optional<SocketEnd> peer = end_of(socket, getpeername);
  if (!own || !peer) return std::nullopt;
  // A reader can miss a line while other sockets come and go.
  for (int tries = 0; tries < 3; ++tries) {
    for (const bool six : {false, true}) {
      if (!six && !peer->is_v4()) continue;
      if (const std::optional<uid_t> user = owner_in_proc(*peer, *own, six)) return user;
    }
  }
  return std::nullopt;
}

}  // namespace gradsum::ps
