#include "ps/src/tcp/reactor.h"

// Asio before Boost 1.75 uses std::exchange and does not include it.
// clang-format off
#include <utility>
// clang-format on

#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <optional>
#include <thread>

#include "core/src/fail.h"
#include "core/src/recycling.h"
#include "ps/src/system/unshared_descriptor.h"
#include "ps/src/tcp/peer_user.h"

namespace gradsum::ps {

namespace asio = boost::asio;

namespace {

using asio::ip::tcp;
using boost::system::error_code;
using Executor = asio::io_context::executor_type;
using TcpSocket = asio::basic_stream_socket<tcp, Executor>;
using Resolver = asio::ip::basic_resolver<tcp, Executor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

/// How long wait() polls before it sleeps. Waking a thread costs more than a small round trip.
constexpr auto spin_time = std::chrono::microseconds(50);

std::string describe(const error_code& error) {
  if (!error) return {};
  const bool ended = error == asio::error::eof || error == asio::ssl::error::stream_truncated;
  return ended ? "the connection was closed" : error.message();
}

/// One type for all transfers, so that Asio's templates are instantiated once.
struct Handler {
  using allocator_type = Recycling<void>;  // NOLINT(readability-identifier-naming): Asio's name.
  static allocator_type get_allocator() { return {}; }

  void operator()(const error_code& error, std::size_t bytes) const {
    done(describe(error), bytes);
  }

  std::shared_ptr<Stream> stream;
  std::shared_ptr<void> held;
  Stream::Done done;
};

std::string unknown_host(const Address& address, const error_code& error) {
  return fmt::format("cannot find the host of {}: {}", to_string(address), error.message());
}

Resolver::results_type resolve(asio::io_context& io, const Address& address) {
  error_code error;
  auto endpoints = Resolver(io).resolve(address.host, std::to_string(address.port),
                                        Resolver::numeric_service, error);
  if (error) throw Error(unknown_host(address, error));
  return endpoints;
}

Address address_of(const tcp::endpoint& endpoint) {
  return {endpoint.address().to_string(), endpoint.port()};
}

error_code last_socket_error() { return {errno, boost::system::system_category()}; }

UnsharedDescriptor open_socket(const tcp& protocol) {
  return UnsharedDescriptor([&] {
    return socket(protocol.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, IPPROTO_TCP);
  });
}

/// One of Asio's sockets or acceptors, on a descriptor that Asio neither opens nor closes, because
/// a fork in between would leave a copy in the child.
template <class Base>
class Unshared : public Base {
 public:
  explicit Unshared(asio::io_context& io) : Base(io) {}
  Unshared(Unshared&&) noexcept = default;
  ~Unshared() { give_up(); }

  /// Closes the descriptor that it had.
  error_code adopt(const tcp& protocol, UnsharedDescriptor descriptor) {
    if (descriptor.get() < 0) return last_socket_error();
    give_up();
    error_code error;
    this->assign(protocol, descriptor.get(), error);
    descriptor_ = std::move(descriptor);
    return error;
  }

  /// Cancels what is under way. The descriptor is closed unless the caller keeps it.
  UnsharedDescriptor give_up() {
    error_code ignored;
    if (this->is_open()) this->release(ignored);
    return std::move(descriptor_);
  }

 private:
  UnsharedDescriptor descriptor_;
};

/// Stream::Pieces as one of Asio's buffer sequences.
class Buffers {
 public:
  explicit Buffers(Stream::Pieces pieces) {
    for (const auto& piece : pieces) buffers_.at(count_++) = {piece.data(), piece.size()};
  }
  const asio::const_buffer* begin() const { return buffers_.data(); }
  const asio::const_buffer* end() const { return buffers_.data() + count_; }

 private:
  std::array<asio::const_buffer, Stream::pieces_max> buffers_;
  std::size_t count_ = 0;
};

}  // namespace

struct Reactor::Context {
  asio::io_context io{1};
  asio::executor_work_guard<Executor> work{io.get_executor()};
  Clock::time_point crowded_until;
  std::uint64_t callbacks = 0;
};

class Reactor::Socket final : public Stream, public std::enable_shared_from_this<Socket> {
 public:
  explicit Socket(Unshared<TcpSocket> socket) : socket_(std::move(socket)) {
    // If the peer has gone already, the first read says so.
    error_code ignored;
    peer_ = socket_.remote_endpoint(ignored);
    socket_.non_blocking(true, ignored);
    socket_.set_option(tcp::no_delay(true), ignored);
    socket_.set_option(asio::socket_base::keep_alive(true), ignored);
    // A host that has vanished is noticed after a minute of silence.
    for (const auto& [option, value] :
         {std::pair{TCP_KEEPIDLE, 30}, {TCP_KEEPINTVL, 10}, {TCP_KEEPCNT, 3}}) {
      setsockopt(socket_.native_handle(), IPPROTO_TCP, option, &value, sizeof value);
    }
    if (peer_.address().is_loopback()) {
      // Nothing is congested within a host, and BBR, where it is the default, would pace the
      // writes.
      constexpr std::string_view unpaced = "reno";
      setsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_CONGESTION, unpaced.data(),
                 unpaced.size());
    }
  }

  void read_some(std::span<std::byte> bytes, Done done, std::shared_ptr<void> held) override {
    const asio::mutable_buffer buffer(bytes.data(), bytes.size());
    Handler handler = {shared_from_this(), std::move(held), std::move(done)};
    if (tls_) return tls_->async_read_some(buffer, std::move(handler));
    socket_.async_read_some(buffer, std::move(handler));
  }

  void write_some(Pieces pieces, Done done, std::shared_ptr<void> held) override {
    Handler handler = {shared_from_this(), std::move(held), std::move(done)};
    if (tls_) return tls_->async_write_some(Buffers(pieces), std::move(handler));
    socket_.async_write_some(Buffers(pieces), std::move(handler));
  }

  std::size_t try_write(Pieces pieces) override {
    error_code ignored;
    return tls_ ? 0 : socket_.write_some(Buffers(pieces), ignored);
  }

  void secure(Tls& tls, const std::string& host, Done done) override {
    SSL_CTX_up_ref(&tls);
    asio::ssl::context context(&tls);
    tls_.emplace(socket_, context);
    // With secret_tls it trusts no authority, so no certificate can stand in for the key.
    if (!host.empty()) tls_->set_verify_mode(asio::ssl::verify_peer);
    if (!host.empty() && SSL_set1_host(tls_->native_handle(), host.c_str()) != 1) {
      fail("cannot check a certificate for the host {:?}", host);
    }
    tls_->async_handshake(
        host.empty() ? asio::ssl::stream_base::server : asio::ssl::stream_base::client,
        [self = shared_from_this(), done = std::move(done)](const error_code& error) {
          const long verdict = SSL_get_verify_result(self->tls_->native_handle());
          // A session with a shared key has no certificate, and so no verdict.
          const bool rejected = error && verdict != X509_V_OK && verdict != X509_V_ERR_UNSPECIFIED;
          done(rejected ? X509_verify_cert_error_string(verdict) : describe(error), 0);
        });
  }

  std::shared_ptr<Stream> move_to(Reactor& reactor) override {
    Unshared<TcpSocket> moved(reactor.context_->io);
    moved.adopt(peer_.protocol(), socket_.give_up());
    return std::make_shared<Socket>(std::move(moved));
  }

  void end_writing() override {
    error_code ignored;
    socket_.shutdown(tcp::socket::shutdown_send, ignored);
  }

  void close() override { socket_.give_up(); }

  std::string own_host() const override {
    error_code ignored;
    return address_of(socket_.local_endpoint(ignored)).host;
  }

  std::string peer() const override { return to_string(address_of(peer_)); }
  bool within_host() const override {
    return peer_.address().is_loopback() || own_host() == address_of(peer_).host;
  }
  std::optional<uid_t> peer_user() override { return ps::peer_user(socket_.native_handle()); }

 private:
  Unshared<TcpSocket> socket_;
  tcp::endpoint peer_;
  std::optional<asio::ssl::stream<TcpSocket&>> tls_;
};

class Reactor::Acceptor : public std::enable_shared_from_this<Acceptor> {
 public:
  Acceptor(Reactor& reactor, const tcp::endpoint& endpoint,
           std::function<void(std::shared_ptr<Stream>)> accepted)
      : reactor_(reactor),
        protocol_(endpoint.protocol()),
        acceptor_(reactor.context_->io),
        accepted_(std::move(accepted)) {
    if (const error_code error = acceptor_.adopt(protocol_, open_socket(protocol_))) {
      throw boost::system::system_error(error);
    }
    acceptor_.set_option(asio::socket_base::reuse_address(true));
    acceptor_.bind(endpoint);
    acceptor_.listen();
  }

  Address address() const { return address_of(acceptor_.local_endpoint()); }

  void accept() {
    acceptor_.async_wait(asio::socket_base::wait_read,
                         [weak = weak_from_this()](const error_code& /*error*/) {
                           if (const auto self = weak.lock()) self->take();
                         });
  }

 private:
  void take() {
    Unshared<TcpSocket> socket(reactor_.context_->io);
    const error_code error =
        socket.adopt(protocol_, UnsharedDescriptor([&] {
                       return accept4(acceptor_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC);
                     }));
    if (error && error != asio::error::would_block && error != asio::error::connection_aborted) {
      // Out of descriptors or memory, which trying again at once would not cure.
      retry_ = reactor_.after(std::chrono::milliseconds(50), [this] { accept(); });
      return;
    }
    accept();
    if (!error) accepted_(std::make_shared<Socket>(std::move(socket)));
  }

  Reactor& reactor_;
  tcp protocol_;
  Unshared<asio::basic_socket_acceptor<tcp, Executor>> acceptor_;
  std::function<void(std::shared_ptr<Stream>)> accepted_;
  Subscription retry_;
};

class Reactor::Dialler : public std::enable_shared_from_this<Dialler> {
 public:
  Dialler(asio::io_context& io, Opened opened)
      : resolver_(io), socket_(io), opened_(std::move(opened)) {}

  void look_up(const Address& address) {
    resolver_.async_resolve(address.host, std::to_string(address.port), Resolver::numeric_service,
                            [self = shared_from_this(), address](
                                const error_code& error, const Resolver::results_type& endpoints) {
                              if (!self->opened_) return;
                              error ? self->opened_(nullptr, unknown_host(address, error))
                                    : self->dial(endpoints);
                            });
  }

  /// Tries the endpoints in turn. A lookup that succeeds gives at least one.
  void dial(const Resolver::results_type& endpoints) {
    endpoints_ = endpoints;
    endpoint_ = endpoints_.begin();
    call();
  }

  Subscription subscribe() {
    return {this, [self = shared_from_this()](void*) {
              self->opened_ = nullptr;
              self->resolver_.cancel();
              self->socket_.give_up();
            }};
  }

 private:
  void call() {
    const tcp::endpoint endpoint = *endpoint_;
    const auto done = std::bind_front(&Dialler::connected, shared_from_this());
    const error_code error = socket_.adopt(endpoint.protocol(), open_socket(endpoint.protocol()));
    if (error) return asio::post(socket_.get_executor(), [done, error] { done(error); });
    socket_.async_connect(endpoint, done);
  }

  void connected(error_code error) {
    if (!opened_) return;
    // With nobody listening on a local port, the system may pick that port to call from.
    if (!error && socket_.local_endpoint(error) == endpoint_->endpoint()) {
      error = asio::error::connection_refused;
    }
    if (error && ++endpoint_ != endpoints_.end()) return call();
    opened_(error ? nullptr : std::make_shared<Socket>(std::move(socket_)), describe(error));
  }

  Resolver resolver_;
  Resolver::results_type endpoints_;
  Resolver::results_type::const_iterator endpoint_;
  Unshared<TcpSocket> socket_;
  Opened opened_;
};

Reactor::Reactor() : context_(std::make_unique<Context>()) {}
Reactor::~Reactor() = default;

void Reactor::poll() { context_->callbacks += context_->io.poll(); }

std::uint64_t Reactor::callbacks() const { return context_->callbacks; }

void Reactor::wait(Clock::duration limit) {
  const Clock::time_point start = Clock::now();
  for (Clock::time_point now = start; now < start + spin_time && now >= context_->crowded_until;) {
    if (context_->io.poll_one() > 0) {
      ++context_->callbacks;
      return;
    }
    std::this_thread::yield();
    now = Clock::now();
    // A yield to a busy process costs its whole time slice, whereas a woken thread goes first.
    if (now - start > std::chrono::milliseconds(1)) {
      context_->crowded_until = now + std::chrono::milliseconds(100);
    }
  }
  context_->callbacks += context_->io.run_one_for(limit);
}

void Reactor::post(std::function<void()> work) { asio::post(context_->io, std::move(work)); }

Subscription Reactor::after(Clock::duration delay, std::function<void()> work) {
  auto timer = std::make_shared<Timer>(context_->io, delay);
  timer->async_wait([weak = std::weak_ptr(timer), work = std::move(work)](const error_code&) {
    if (!weak.expired()) work();
  });
  return timer;
}

Reactor::Listener Reactor::listen(const Address& address, bool has_token,
                                  std::function<void(std::shared_ptr<Stream>)> accepted) {
  const tcp::endpoint endpoint = *resolve(context_->io, address).begin();
  if (!has_token && !endpoint.address().is_loopback()) {
    fail("{} is not a loopback address, so it needs a token: give --token-file or GRADSUM_TOKEN",
         to_string(address));
  }
  try {
    const auto acceptor = std::make_shared<Acceptor>(*this, endpoint, std::move(accepted));
    acceptor->accept();
    return {acceptor->address(), acceptor};
  } catch (const boost::system::system_error& error) {
    fail("cannot listen on {}: {}", to_string(address), error.code().message());
  }
}

Subscription Reactor::connect(const Address& address, Opened opened) {
  const auto dialler = std::make_shared<Dialler>(context_->io, std::move(opened));
  dialler->dial(resolve(context_->io, address));
  return dialler->subscribe();
}

Subscription Reactor::reconnect(const Address& address, Opened opened) {
  const auto dialler = std::make_shared<Dialler>(context_->io, std::move(opened));
  dialler->look_up(address);
  return dialler->subscribe();
}

}  // namespace gradsum::ps
