#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "ps/src/protocol/frame.h"
#include "ps/src/protocol/signal.h"
#include "ps/src/system/backoff.h"

namespace gradsum::simulation {

using ps::Clock;
using namespace std::chrono_literals;

/// The standard's distributions differ between libraries, and a seed should replay anywhere.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  /// From `low` to `high`, both included.
  int between(int low, int high) { return low + static_cast<int>(engine_() % (high - low + 1)); }
  bool one_in(int count) { return between(1, count) == 1; }
  /// Mostly far less than `most`.
  Clock::duration up_to(Clock::duration most) {
    const auto ticks = static_cast<std::uint64_t>(most.count()) >> between(0, 6);
    return Clock::duration(1 + engine_() % ticks);
  }

 private:
  std::mt19937_64 engine_;
};

/// A clock, and hosts with connections between them. Each connection keeps its order, as TCP does,
/// but has delays of its own, so messages overtake those of other connections, even of an earlier
/// one between the same two. Any message may come a second time later on.
class Network {
 public:
  struct Handlers {
    std::function<void(ps::Signal)> signal;
    std::function<void()> end;
  };

  /// One end of a connection.
  class Socket {
   public:
    Handlers handlers;

   private:
    friend class Network;
    struct Packet {
      Clock::time_point due;
      /// With none, the stream ends.
      std::optional<ps::Frame> frame;
    };

    int host_ = 0;
    int peer_host_ = 0;
    bool open_ = true;
    std::weak_ptr<Socket> peer_;
    std::deque<Packet> incoming_;
    std::optional<ps::Frame> echo_;
  };
  using Pointer = std::shared_ptr<Socket>;

  /// Without `repeats` no message comes twice, as for a job that never sends one again.
  Network(Random& random, int hosts, bool repeats);

  Clock::time_point now() const { return now_; }
  void after(Clock::duration delay, std::function<void()> event);
  /// Runs the next event.
  void step();
  /// Of everything delivered so far.
  std::uint64_t digest() const { return digest_; }

  std::array<Pointer, 2> connect(int from, int to);
  void send(const Pointer& socket, const ps::Signal& signal);
  /// The peer learns of it after what has been sent, or after only some of that if it is `rude`.
  void close(const Pointer& socket, bool rude = false);
  /// Breaks a connection at random. Both ends learn of it.
  void break_one();

  /// A frozen host is handed nothing.
  void freeze(int host, bool frozen);
  bool frozen(int host) const { return frozen_[host] > 0; }
  void cut(int host, int other, bool parted);
  bool reaches(int from, int to) const { return !frozen(to) && cuts_[from][to] == 0; }

 private:
  void post(const Pointer& receiver, std::optional<ps::Frame> frame);
  void deliver(const Pointer& receiver);
  void deliver_all();

  Random& random_;
  bool repeats_;
  Clock::duration delay_max_;
  Clock::time_point now_{1h};
  std::multimap<Clock::time_point, std::function<void()>> events_;
  std::vector<std::weak_ptr<Socket>> sockets_;
  std::vector<int> frozen_;
  std::vector<std::vector<int>> cuts_;
  std::uint64_t digest_ = 0;
};

}  // namespace gradsum::simulation
