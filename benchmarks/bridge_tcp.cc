#include <gradsum/core/error.h>
#include <sys/socket.h>

#include "benchmarks/bridge.h"
#include "benchmarks/echo.h"

namespace gradsum::bench {
namespace {

struct Socket {
  int descriptor;

  void idle() const {}

  void send(const void* data, std::size_t bytes) const {
    require_all(::send(descriptor, data, bytes, MSG_NOSIGNAL), bytes);
  }

  void receive(void* data, std::size_t bytes) const {
    require_all(recv(descriptor, data, bytes, MSG_WAITALL), bytes);
  }

  static void require_all(ssize_t moved, std::size_t bytes) {
    if (moved != static_cast<ssize_t>(bytes)) throw Error("echo: the connection broke");
  }
};

}  // namespace

extern "C" {

const char* run_tcp_echo(int descriptor) {
  return guarded([&] { echo(Socket{descriptor}); });
}

const char* with_tcp_echo(int descriptor, void (*body)(const void*)) {
  return guarded([&] {
    const Socket socket = {descriptor};
    body(&socket);
    end_echo(socket);
  });
}

const char* time_tcp_echo(const void* socket, const Array* out, const Array* back, int trips,
                          double* ms) {
  return guarded([&] {
    *ms = round_trip_ms(*static_cast<const Socket*>(socket), out->tensor(), back->tensor(), trips);
  });
}
}
}  // namespace gradsum::bench
