#include "ps/src/sharing/handover.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <cerrno>
#include <system_error>

#include <array>
#include <cstring>

#include "core/src/fail.h"

namespace gradsum::ps {
namespace {

constexpr int callers_max = 8;

[[noreturn]] void fail_handover(const char* function) {
  fail("{}: {}", function, std::generic_category().message(errno));
}

UnsharedDescriptor local_socket() {
  UnsharedDescriptor made(
      [] { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
  if (made.get() < 0) fail_handover("socket");
  return made;
}

/// A name that starts with a zero is in no file system.
sockaddr_un address_in(const Invitation& invitation) {
  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  fmt::format_to(&address.sun_path[1], "gradsum-{:02x}", fmt::join(invitation.name, ""));
  return address;
}

/// A message of one byte, with room for one descriptor.
struct Parcel {
  Parcel() = default;
  Parcel(const Parcel&) = delete;
  Parcel& operator=(const Parcel&) = delete;

  char byte = 0;
  iovec data = {&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_LEN(sizeof(int))> control{};
  msghdr message = {nullptr, 0, &data, 1, control.data(), control.size(), 0};
};

}  // namespace

Giver::Giver() : listener_(local_socket()) {
  const sockaddr_un address = address_in(invitation_);
  if (bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    fail_handover("bind");
  if (listen(listener_.get(), callers_max) != 0) fail_handover("listen");
}

bool Giver::admit() {
  for (int i = 0; i <= callers_max; ++i) {
    caller_ = UnsharedDescriptor(
        [&] { return accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); });
    Digest said{};
    if (recv(caller_.get(), said.data(), said.size(), 0) == std::ssize(said) &&
        same(said, invitation_.secret)) {
      return true;
    }
  }
  return false;
}

void Giver::give(int descriptor) const {
  Parcel parcel;
  cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
  header->cmsg_len = parcel.control.size();
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
  if (sendmsg(caller_.get(), &parcel.message, MSG_NOSIGNAL) != 1) fail_handover("sendmsg");
}

bool Taker::call(const Invitation& invitation) {
  socket_ = local_socket();
  const sockaddr_un address = address_in(invitation);
  const Digest& secret = invitation.secret;
  return connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
         send(socket_.get(), secret.data(), secret.size(), MSG_NOSIGNAL) == std::ssize(secret);
}

UnsharedDescriptor Taker::take() {
  UnsharedDescriptor taken([&] {
    Parcel parcel;
    int descriptor = -1;
    if (recvmsg(socket_.get(), &parcel.message, MSG_CMSG_CLOEXEC) != 1) return descriptor;
    const cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
    if (header != nullptr && header->cmsg_type == SCM_RIGHTS &&
        header->cmsg_len == parcel.control.size())
      std::memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
    return descriptor;
  });
  if (taken.get() < 0) fail("no descriptor has come from the peer");
  return taken;
}

}  // namespace gradsum::ps
