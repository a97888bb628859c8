#include "ps/src/tcp/handshake.h"

#include <unistd.h>

#include <optional>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/protocol/frame.h"
#include "ps/src/protocol/reader_messages.h"

namespace gradsum::ps {
namespace {

using std::chrono::milliseconds;

/// "GSTC" and "GSTS"
constexpr std::uint32_t knock_magic = 0x43545347;
constexpr std::uint32_t challenge_magic = 0x53545347;
/// Past this many unfinished handshakes the oldest is dropped, so that they keep nobody out.
constexpr std::size_t callers_max = 1024;

struct Challenge {
  std::uint32_t magic = 0;
  std::uint16_t version = 0;
  std::uint16_t tls = 0;
  ServerFacts server{};
  Digest nonce{};
};

enum class Side : std::uint64_t { worker, server };

/// All that a handshake holds.
struct Transcript {
  Digest proof_of(Side side, const std::string& token) const {
    const struct {
      Side side;
      Knock knock;
      Challenge challenge;
    } transcript = {side, knock, challenge};
    static_assert(sizeof transcript == 8 + 48 + 56);
    return sign(token, std::as_bytes(std::span(&transcript, 1)));
  }

  Knock knock{};
  Challenge challenge{};
  Digest proof{};
  /// The server's proof, or zeros if it refuses the worker's.
  Digest answer{};
};

enum class Way { read, write };

void transfer(const std::shared_ptr<Stream>& stream, Way way, std::span<std::byte> bytes,
              const Stream::Done& done) {
  const auto go_on = [=](const std::string& trouble, std::size_t count) {
    if (!trouble.empty() || count == bytes.size()) return done(trouble, count);
    transfer(stream, way, bytes.subspan(count), done);
  };
  const std::span<const std::byte> piece = bytes;
  way == Way::read ? stream->read_some(bytes, go_on) : stream->write_some({&piece, 1}, go_on);
}

template <class T>
std::span<std::byte> bytes_of(T& record) {
  return std::as_writable_bytes(std::span(&record, 1));
}

/// A callback that goes on only after success. Otherwise the caller's last owner lets go of it.
Stream::Done then(std::function<void()> next) {
  return [next = std::move(next)](const std::string& trouble, std::size_t /*bytes*/) {
    if (trouble.empty()) next();
  };
}

std::shared_ptr<Stream> open(Reactor& reactor, const Address& address, Deadline& deadline) {
  for (std::string awaited = to_string(address);;) {
    std::optional<std::shared_ptr<Stream>> result;
    std::string why;
    const Subscription call =
        reactor.connect(address, [&](std::shared_ptr<Stream> stream, const std::string& trouble) {
          result = std::move(stream);
          why = trouble;
        });
    deadline.wait(reactor, awaited, [&] { return result.has_value(); });
    if (*result) return *result;
    awaited = fmt::format("{} ({})", to_string(address), why);
    const Clock::time_point again = Clock::now() + milliseconds(50);
    deadline.wait(reactor, awaited, [&] { return Clock::now() >= again; });
  }
}

void check(const Challenge& challenge, const Credentials& credentials, const std::string& name) {
  if (challenge.magic != challenge_magic) fail("{} is not a gradsum server", name);
  if (challenge.version != wire_version) {
    fail("{} has wire version {}, but this worker has {}", name, challenge.version, wire_version);
  }
  if (challenge.tls != 0 && !credentials.tls) {
    fail("{} requires TLS, and no CA file was given", name);
  }
  if (challenge.tls == 0 && credentials.tls) fail("{} does not offer TLS", name);
  if (challenge.server.has_token != 0 && credentials.token.empty()) {
    fail("{} requires a token, and none was given or found in GRADSUM_TOKEN", name);
  }
  if (challenge.server.has_token == 0 && !credentials.token.empty()) {
    fail("this worker has a token, but {} was started without one", name);
  }
}

/// Why the process at the other end is not trusted without a token, or empty if it is this user's.
std::string distrust_of(Stream& stream) {
  const std::optional<uid_t> user = stream.peer_user();
  if (!user) return "is not known to be a process of this user on this host";
  if (*user == geteuid()) return {};
  return fmt::format("belongs to another user (uid {}, not {})", *user, geteuid());
}

constexpr const char* token_remedy =
    "to let them work together, give both the same token, with --token-file or GRADSUM_TOKEN";

/// The stages of a caller's handshake. Its callbacks own it.
struct Handshake : Transcript, std::enable_shared_from_this<Handshake> {
  using Stage = void (Handshake::*)();

  Stream::Done next(const char* what, Stage stage) {
    return [self = shared_from_this(), what, stage](const std::string& trouble, std::size_t) {
      if (!self->done) return;
      try {
        if (!trouble.empty()) fail("{} with {} failed: {}", what, self->name, trouble);
        std::invoke(stage, *self);
      } catch (const Error& error) {
        if (self->done) std::exchange(self->done, nullptr)({}, error.what());
      }
    };
  }
  void pass(Way way, std::span<std::byte> bytes, Stage stage) {
    transfer(stream, way, bytes, next("the handshake", stage));
  }

  void send_knock() { pass(Way::write, bytes_of(knock), &Handshake::read_challenge); }
  void read_challenge() { pass(Way::read, bytes_of(challenge), &Handshake::secure); }
  void secure() {
    check(challenge, credentials, name);
    if (credentials.token.empty()) {
      const std::string distrust = distrust_of(*stream);
      if (!distrust.empty()) fail("{} has no token and {}; {}", name, distrust, token_remedy);
    }
    if (!credentials.tls) return send_proof();
    stream->secure(*credentials.tls, host, next("TLS", &Handshake::send_proof));
  }
  void send_proof() {
    proof = proof_of(Side::worker, credentials.token);
    pass(Way::write, proof, &Handshake::read_answer);
  }
  void read_answer() { pass(Way::read, answer, &Handshake::finish); }
  void finish() {
    if (answer == Digest{} && credentials.token.empty()) {
      fail("{} has no token, and refused this process as not of its own user; {}", name,
           token_remedy);
    }
    if (answer == Digest{}) fail("{} refused the token", name);
    if (!same(answer, proof_of(Side::server, credentials.token))) {
      fail("{} could not prove that it has the token", name);
    }
    std::exchange(done, nullptr)({std::exchange(stream, nullptr), challenge.server}, {});
  }

  std::shared_ptr<Stream> stream;
  std::string name;
  std::string host;
  Credentials credentials;
  std::function<void(const Dialled&, const std::string&)> done;
};

}  // namespace

Deadline::Deadline(milliseconds timeout, std::function<bool()> interrupted)
    : timeout_(timeout), interrupted_(std::move(interrupted)) {}

void Deadline::wait(Reactor& reactor, const std::string& awaited,
                    const std::function<bool()>& done) {
  for (; !done(); reactor.wait(milliseconds(10))) {
    const Clock::time_point now = Clock::now();
    if (now - start_ >= timeout_) fail("connect: waited {} ms for {}", timeout_.count(), awaited);
    if (!interrupted_ || now - asked_ < milliseconds(50)) continue;
    asked_ = now;
    if (interrupted_()) fail("connect: interrupted while waiting for {}", awaited);
  }
}

Subscription shake_hands(std::shared_ptr<Stream> stream, const Address& address,
                         const Credentials& credentials, int shard, int worker,
                         std::function<void(const Dialled&, const std::string&)> done) {
  const auto handshake = std::make_shared<Handshake>();
  handshake->stream = std::move(stream);
  handshake->name = to_string(address);
  handshake->host = address.host;
  handshake->credentials = credentials;
  handshake->done = std::move(done);
  handshake->knock = {knock_magic,
                      wire_version,
                      credentials.tls != nullptr,
                      static_cast<std::uint32_t>(shard),
                      static_cast<std::uint32_t>(worker),
                      random_digest()};
  handshake->send_knock();
  return {handshake.get(), [handshake](void* /*same*/) {
            handshake->done = nullptr;
            if (handshake->stream) handshake->stream->close();
          }};
}

Dialled dial(Reactor& reactor, const Address& address, const Credentials& credentials, int shard,
             int worker, Deadline& deadline) {
  std::optional<Dialled> result;
  std::string why;
  const Subscription handshake =
      shake_hands(open(reactor, address, deadline), address, credentials, shard, worker,
                  [&](const Dialled& dialled, const std::string& trouble) {
                    result = dialled;
                    why = trouble;
                  });
  deadline.wait(reactor, to_string(address) + " to answer", [&] { return result.has_value(); });
  if (!why.empty()) fail("connect: {}", why);
  return *result;
}

struct Gate::Caller : Transcript {
  std::shared_ptr<Stream> stream;
  Subscription deadline;
  /// False for another user's process at a server with no token: it is refused whatever it sends.
  bool trusted = true;
};

Gate::Gate(Reactor& reactor, GateOptions options)
    : reactor_(reactor), options_(std::move(options)) {
  options_.server.has_token = options_.credentials.token.empty() ? 0 : 1;
}

std::shared_ptr<Gate::Caller> Gate::enter(std::shared_ptr<Stream> stream) {
  std::erase_if(callers_, [](const std::weak_ptr<Caller>& caller) { return caller.expired(); });
  if (callers_.size() == callers_max) {
    callers_.front().lock()->stream->close();
    callers_.pop_front();
  }
  auto caller = std::make_shared<Caller>();
  caller->deadline =
      reactor_.after(options_.handshake_timeout, [slow = stream.get()] { slow->close(); });
  caller->stream = std::move(stream);
  caller->challenge = {challenge_magic, wire_version, options_.credentials.tls != nullptr,
                       options_.server, random_digest()};
  callers_.push_back(caller);
  return caller;
}

Reactor::Listener Gate::listen(const Address& address, const Knocked& admitted) {
  const Knocked knocked = [=, this](std::shared_ptr<Stream> stream, const Knock& knock) {
    challenge(std::move(stream), knock, admitted);
  };
  return reactor_.listen(
      address, options_.server.has_token != 0,
      [=, this](std::shared_ptr<Stream> stream) { read_knock(std::move(stream), knocked); });
}

void Gate::close() {
  for (const std::weak_ptr<Caller>& each : callers_) {
    if (const std::shared_ptr<Caller> caller = each.lock()) caller->stream->close();
  }
  // A transfer that had ended before may still call back.
  reactor_.poll();
}

void Gate::read_knock(std::shared_ptr<Stream> stream, Knocked knocked) {
  const std::shared_ptr<Caller> caller = enter(std::move(stream));
  transfer(caller->stream, Way::read, bytes_of(caller->knock),
           then([caller, knocked = std::move(knocked)] {
             const Knock& knock = caller->knock;
             const Challenge& own = caller->challenge;
             if (knock.magic != knock_magic || knock.shard >= own.server.shards) return;
             if (knock.version == own.version && knock.tls == own.tls) {
               return knocked(caller->stream, knock);
             }
             // From this the caller can tell its user what is wrong.
             transfer(caller->stream, Way::write, bytes_of(caller->challenge), then([caller] {}));
           }));
}

void Gate::challenge(std::shared_ptr<Stream> stream, const Knock& knock, Knocked admitted) {
  const std::shared_ptr<Caller> caller = enter(std::move(stream));
  caller->knock = knock;
  if (options_.credentials.token.empty()) {
    const std::string distrust = distrust_of(*caller->stream);
    caller->trusted = distrust.empty();
    // Once for a caller that tries again and again. One that has hung up has no known user.
    if (!caller->trusted && caller->stream->peer_user() &&
        std::exchange(last_distrust_, distrust) != distrust) {
      options_.log(fmt::format("refused a caller that {}; {}", distrust, token_remedy));
    }
  }
  const Stream::Done prove =
      then([this, caller, admitted = std::move(admitted)] { check_proof(caller, admitted); });
  transfer(caller->stream, Way::write, bytes_of(caller->challenge), then([this, caller, prove] {
             if (!options_.credentials.tls) return prove({}, 0);
             caller->stream->secure(*options_.credentials.tls, {}, prove);
           }));
}

void Gate::check_proof(const std::shared_ptr<Caller>& caller, const Knocked& admitted) const {
  transfer(caller->stream, Way::read, caller->proof, then([this, caller, admitted] {
             const bool reads_only =
                 caller->knock.worker == static_cast<std::uint32_t>(reader_rank) &&
                 !options_.read_token.empty() &&
                 same(caller->proof, caller->proof_of(Side::worker, options_.read_token));
             const std::string& token =
                 reads_only ? options_.read_token : options_.credentials.token;
             const bool proved =
                 caller->trusted && same(caller->proof, caller->proof_of(Side::worker, token));
             if (proved) caller->answer = caller->proof_of(Side::server, token);
             transfer(caller->stream, Way::write, caller->answer, then([caller, admitted, proved] {
                        if (proved) admitted(caller->stream, caller->knock);
                      }));
           }));
}

}  // namespace gradsum::ps
