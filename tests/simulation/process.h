#pragma once

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "core/src/layout.h"
#include "ps/src/replication/router.h"
#include "tests/simulation/fiber.h"
#include "tests/simulation/line.h"
#include "worker/src/job.h"

namespace gradsum::simulation {

/// Hands the tensors of collectives from worker to worker, with no faults.
class Cluster::Exchanger final : public detail::Communicator {
 public:
  Exchanger(Cluster& cluster, int rank, ps::Node& node)
      : cluster_(cluster), rank_(rank), node_(node) {}

  std::size_t host_of(int worker) const override {
    return worker / cluster_.options_.workers_on_host;
  }
  void exchange(std::span<const detail::Transfer> sends,
                std::span<const detail::Transfer> receives) override;

 private:
  Cluster& cluster_;
  int rank_;
  ps::Node& node_;
};

/// A worker's process: its router, and the program on a fiber.
class Cluster::Process final : public ps::MessageTransport {
 public:
  Process(Cluster& cluster, int rank, Program program)
      : cluster_(cluster),
        rank_(rank),
        router_(routes()),
        fiber_([this, program = std::move(program)] { run(program); }) {
    for (int shard = 0; shard < cluster.options_.servers; ++shard) {
      for (int side = 0; side < cluster.options_.replicas; ++side) {
        auto line = std::make_unique<Line>(
            cluster, host(), rank, cluster.request_for(shard, side, ps::control::Caller::worker));
        lines_.push_back(line.get());
        line->open();
        router_.add_link({shard, side}, std::move(line));
      }
    }
    wake();
  }

  bool running() const { return !fiber_.ended(); }
  const std::string& error() const { return error_; }
  bool connected() const { return std::ranges::all_of(lines_, &Line::connected); }
  bool has_news() const { return running() && router_.has_reply(); }

  void tick() {
    if (!running()) return;
    router_.tick();
    wake();
  }

  void crash() {
    for (Line* line : lines_) line->hang_up();
    if (running()) fiber_.resume();
  }

  void wake(Clock::duration delay = {}) {
    cluster_.network_.after(delay, [this] { resume(); });
  }

  void resume() {
    if (running() && !cluster_.network_.frozen(host())) fiber_.resume();
  }

  void send(ps::Message message) override {
    auto& request = std::get<ps::Envelope<ps::Request>>(message);
    if (const auto* step = std::get_if<ps::Step>(&request.body)) plant_bug(request, *step);
    router_.request(std::move(request));
  }
  std::optional<ps::Message> receive() override {
    if (!cluster_.up(host())) fail("killed");
    if (forged_) return *std::exchange(forged_, std::nullopt);
    return router_.take_reply();
  }
  bool busy() const override { return false; }
  void pause(ps::Backoff& /*backoff*/) override {
    if (!router_.has_reply()) fiber_.yield();
  }
  std::uint64_t failovers() const override { return router_.elections(); }
  Clock::time_point now() const override { return cluster_.network_.now(); }

 private:
  int host() const { return cluster_.options_.servers + rank_; }
  std::function<void(const std::string&)> logger() {
    return [this](const std::string& line) {
      cluster_.log(fmt::format("worker {}: {}", rank_, line));
    };
  }

  ps::RouterOptions routes() {
    ps::RouterOptions options = {.timeout = timeout,
                                 .outlives_faults = cluster_.options_.outlives_faults(),
                                 .worker = rank_,
                                 .now = [this] { return now(); },
                                 .log = logger()};
    for (int shard = 0; shard < cluster_.options_.servers; ++shard) {
      std::vector<std::string>& names = options.servers.emplace_back();
      for (int side = 0; side < cluster_.options_.replicas; ++side) {
        names.push_back(fmt::format("server {}", cluster_.host_of(shard, side)));
      }
    }
    return options;
  }

  void plant_bug(const ps::Envelope<ps::Request>& request, const ps::Step& step) {
    if (step.number != 3 || request.peer != 0) return;
    if (cluster_.options_.bug == Bug::early_answer) forged_ = {0, request.call, ps::Done{}};
    if (cluster_.options_.bug == Bug::repeated_gradient && rank_ == 0) {
      for (ps::Shard* copy : cluster_.copies(0)) {
        ps::Shard::Outbox ignored;
        copy->handle({0, 0, ps::Flush{step.updates}}, ignored);
      }
    }
  }

  void run(const Program& program) {
    const ClusterOptions& options = cluster_.options_;
    ps::Node node(*this,
                  ps::ClientOptions{std::vector<std::string>(options.servers, "a server"), timeout,
                                    std::size_t{1} << 20, options.drop_workers, logger()},
                  std::nullopt, "");
    node.set_heartbeats(true);
    const auto compute = [&](Clock::duration time) {
      wake(time);
      node.wait_until([&](Clock::duration waited) { return waited >= time; });
    };
    try {
      const auto job = std::make_shared<detail::Job>(
          detail::JobOptions{.rank = rank_,
                             .workers = options.workers,
                             .shards = options.servers,
                             .consistency = options.consistency,
                             .standalone = true,
                             .drop_workers = options.drop_workers,
                             .outlives_faults = options.outlives_faults()},
          node, cluster_.pool_, cluster_.buffers_,
          std::make_unique<Exchanger>(cluster_, rank_, node));
      Worker worker(job);
      program(worker, compute);
      // As a rank of mpirun does.
      node.wait_until([&](Clock::duration /*waited*/) { return router_.finished(); });
    } catch (const Error& error) {
      error_ = error.what();
      node.abort(error_);
    }
    logger()(error_.empty() ? "has finished" : error_);
    for (Line* line : lines_) line->hang_up();
  }

  Cluster& cluster_;
  int rank_;
  ps::Router router_;
  /// The router owns them.
  std::vector<Line*> lines_;
  Fiber fiber_;
  std::string error_;
  std::optional<ps::Envelope<ps::Reply>> forged_;
};

}  // namespace gradsum::simulation
