#include <fmt/format.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>
#include <mutex>
#include <optional>
#include <utility>

#include <cmath>
#include "core/src/fail.h"
#include "core/src/parallel.h"
#include "ps/src/disk/spill_folder.h"
#include "ps/src/standalone/folder_server.h"
#include "ps/src/standalone/server.h"
#include "ps/src/system/open_files.h"
#include "ps/tools/metrics.h"

namespace gradsum::ps {
namespace {

struct Arguments {
  ServerOptions server;
  int threads = allowed_processors();
  std::string listen = "127.0.0.1:0";
  std::optional<std::string> metrics;
  std::optional<std::string> token_file;
  std::optional<std::string> read_token_file;
  std::optional<std::string> checkpoint;
  double checkpoint_seconds = 0;
  std::optional<std::string> serve;
  std::optional<std::string> spill;
  std::optional<std::string> certificate;
  std::string key;
  std::optional<std::string> ca;
};

void add_flags(CLI::App& app, Arguments& arguments) {
  ServerOptions& server = arguments.server;
  server.memory_bytes_max = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) *
                            static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  const auto add = [&](const char* name, auto& value, const char* type, const char* help) {
    return app.add_option(name, value, help)->type_name(type);
  };
  const auto add_count = [&](const char* name, auto& value, int most, const char* help) {
    add(name, value, "N", help)->check(CLI::Range(1, most).description(""))->capture_default_str();
  };
  const auto add_size = [&](const char* name, std::uint64_t& value, const char* help) {
    add(name, value, "SIZE", help)
        ->transform(CLI::AsSizeValue(false).description(""))
        ->check(CLI::Range(std::uint64_t{1} << 20, std::uint64_t{1} << 50).description(""));
  };
  add("--listen", arguments.listen, "HOST:PORT", "Where to listen; port 0 takes a free one")
      ->capture_default_str();
  add("--metrics", arguments.metrics, "HOST:PORT", "Serve counters to Prometheus there, to anyone");
  add_count("--shards", server.shards, 1024, "Shards to hold, each with a thread");
  add("--threads", arguments.threads, "N",
      "For all shards together; by default the processors that it may use")
      ->check(CLI::Range(1, 1024).description(""));
  app.add_flag("!--no-shared-memory", server.shared_memory,
               "Use sockets alone, even with the workers of this host");
  add("--checkpoint", arguments.checkpoint, "FOLDER",
      "Where workers may save and load, and where a job's tables are saved when it ends");
  add("--checkpoint-seconds", arguments.checkpoint_seconds, "SECONDS",
      "Also save there, in the background, when a job has not saved for so long")
      ->check(CLI::Range(0.01, 1e9).description(""))
      ->needs("--checkpoint");
  add("--serve", arguments.serve, "FOLDER",
      "Hold no jobs, but serve the folder's latest checkpoint to readers")
      ->excludes("--checkpoint", "--shards", "--metrics");
  add("--token-file", arguments.token_file, "FILE",
      "The secret that workers must have; otherwise GRADSUM_TOKEN");
  add("--read-token-file", arguments.read_token_file, "FILE",
      "A second secret, which can only read");
  CLI::Option* certificate =
      add("--tls-certificate", arguments.certificate, "FILE", "Require TLS, with this PEM chain");
  certificate->needs(
      add("--tls-key", arguments.key, "FILE", "Its private key")->needs(certificate));
  add("--tls-ca-file", arguments.ca, "FILE", "To check other servers, for jobs with replicas")
      ->needs(certificate);
  add_size("--memory-bytes-max", server.memory_bytes_max,
           "For all tables, such as 64GiB; by default the machine's memory");
  add("--spill", arguments.spill, "FOLDER", "Keep the rows that pass that limit on this local disk")
      ->needs("--memory-bytes-max")
      ->excludes("--serve");
  add_size("--frame-bytes-max", server.frame_bytes_max,
           "For one request or reply; by default 4GiB");
  add_count("--connections-max", server.connections_max, 1 << 20,
            "Workers connected at once, and as many readers");
  add_count("--handshake-timeout-ms", server.handshake_timeout_ms, 3'600'000,
            "Time for each half of a handshake, and then to ask for a job");
}

/// All shards say the same of a job's final checkpoint, and that is printed once.
void log_line(const std::string& line) {
  static std::mutex mutex;
  static std::string latest;
  const std::lock_guard lock(mutex);
  if (std::exchange(latest, line) == line) return;
  static_cast<void>(std::fprintf(stderr, "gradsum-server: %s\n", line.c_str()));
}

/// Those that would end the process unsaved. Schedulers send SIGUSR1, SIGUSR2 or SIGXCPU as a
/// warning before they kill. Under nohup, a hangup stays ignored.
sigset_t stopping_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU, SIGALRM,
                           SIGVTALRM, SIGIO, SIGPWR}) {
    sigaddset(&signals, signal);
  }
  struct sigaction hangup {};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler == SIG_IGN) sigdelset(&signals, SIGHUP);
  return signals;
}

int serve(Arguments arguments) {
  ServerOptions& options = arguments.server;
  options.address = parse_address(arguments.listen, "--listen");
  options.threads = std::max(1, arguments.threads / options.shards);
  options.credentials.token =
      arguments.token_file ? read_token(*arguments.token_file) : choose_token({});
  if (arguments.read_token_file) {
    options.read_token = read_token(*arguments.read_token_file);
    // With --serve every token can only read, so this one may be the only one.
    if (arguments.serve && options.credentials.token.empty()) {
      options.credentials.token = options.read_token;
    } else if (options.credentials.token.empty() ||
               options.credentials.token == options.read_token) {
      fail(
          "--read-token-file needs a token that differs from it, in --token-file or GRADSUM_TOKEN");
    }
  }
  if (arguments.certificate) {
    options.credentials.tls = server_tls(*arguments.certificate, arguments.key);
  }
  if (arguments.ca) options.peer_tls = client_tls(*arguments.ca);
  if (arguments.checkpoint) options.files = real_files(arguments.checkpoint);
  options.saves_at_end = arguments.checkpoint.has_value();
  if (std::isnan(arguments.checkpoint_seconds)) fail("--checkpoint-seconds: expected a number");
  options.save_interval_ms = static_cast<std::uint64_t>(arguments.checkpoint_seconds * 1000);
  options.log = log_line;
  if (arguments.spill)
    options.spill =
        open_spill_folder(*arguments.spill, "--spill", options.memory_bytes_max, options.shards);

  raise_open_files_limit();
  // A closed log, or one that has grown past the limit for a file, must not end the server.
  for (const int signal : {SIGPIPE, SIGXFSZ}) static_cast<void>(std::signal(signal, SIG_IGN));
  // Before any thread starts, so that only sigwait sees them.
  const sigset_t stop = stopping_signals();
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);

  MetricsEndpoint metrics;
  if (arguments.metrics) {
    options.registry = std::make_shared<CounterRegistry>();
    metrics = serve_metrics(parse_address(*arguments.metrics, "--metrics"), options.registry);
  }
  const auto run_until_stopped = [&](const Address& address) {
    fmt::print("listening on {}\n", to_string(address));
    if (metrics.server) fmt::print("metrics at http://{}/metrics\n", to_string(metrics.address));
    static_cast<void>(std::fflush(stdout));
    int signal = 0;
    sigwait(&stop, &signal);
  };
  if (arguments.serve) {
    options.files = real_files();
    // It may not exist yet, but what is there must be a folder.
    options.files->list(*arguments.serve);
    run_until_stopped(FolderServer(std::move(options), *arguments.serve).address());
    return 0;
  }
  Server server(std::move(options));
  run_until_stopped(server.address());
  return server.stop() ? 0 : 1;
}

}  // namespace
}  // namespace gradsum::ps

int main(int argc, char** argv) {
  try {
    CLI::App app("Holds tables for one gradsum job after another, or serves a checkpoint.",
                 "gradsum-server");
    gradsum::ps::Arguments arguments;
    gradsum::ps::add_flags(app, arguments);
    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app.exit(error) == 0 ? 0 : 2;
    }
    arguments.server.reserves = app.count("--memory-bytes-max") > 0;
    return gradsum::ps::serve(std::move(arguments));
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "gradsum-server: %s\n", error.what()));
    return 1;
  }
}
