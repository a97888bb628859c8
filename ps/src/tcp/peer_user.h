#pragma once

#include <sys/types.h>

#include <optional>

// Who is at the other end of a TCP connection within one host. The kernel knows the owner of every
// socket, and the peer's is the one whose two addresses are those of ours, swapped.
//
// Each function takes a connected socket. It returns nothing unless the peer's socket is in this
// network namespace, is connected, and is held open by a process: one that has been closed, or has
// not yet been accepted, would pass for root's.

namespace gradsum::ps {

/// Tries the two below in turn.
std::optional<uid_t> peer_user(int socket);

/// Asks the kernel about that one socket. Sandboxes such as gVisor, and some kernels, cannot
/// answer.
std::optional<uid_t> peer_user_from_netlink(int socket);
/// Reads /proc/net/tcp and tcp6, which takes time for every socket of the host.
std::optional<uid_t> peer_user_from_proc(int socket);

}  // namespace gradsum::ps
