#include "tests/simulation/simulation.h"

#include <fmt/format.h>

#include <algorithm>

#include <numeric>
#include "ps/src/checkpoint/folder.h"
#include "ps/src/protocol/placement.h"
#include "ps/src/reading/mirror.h"
#include "tests/simulation/faults.h"
#include "tests/simulation/oracle.h"

namespace gradsum::simulation {
namespace {

ClusterOptions draw_cluster(Random& random) {
  ClusterOptions options = {.servers = random.between(2, 3), .workers = random.between(1, 4)};
  options.drop_workers = random.one_in(3);
  options.replicas = random.one_in(4) ? 1 : 2;
  options.limits_memory = random.one_in(3);
  options.slow_storage = random.one_in(4);
  options.spills = !options.limits_memory && !options.slow_storage && random.one_in(2);
  if (random.one_in(3)) options.save_interval_ms = random.between(500, 8000);
  const int mode = random.between(0, 4);
  options.consistency.async = mode == 0;
  if (mode > 2) options.consistency.slack = random.between(1, 4);
  return options;
}

/// What the shards hold, read from each one's first or last replica.
Sight read_shards(const Cluster& cluster, bool last) {
  const int shards = cluster.options().servers;
  const auto read = [&](int shard, std::uint32_t table, const Ids& ids, std::vector<float>& out) {
    const std::vector<ps::Shard*> copies = cluster.copies(shard);
    const ps::Rows rows =
        (last ? copies.back() : copies[0])->catalog().pull({table, ps::Array(ids)});
    out.insert(out.end(), rows.values.span().begin(), rows.values.span().end());
  };
  Sight sight = {.worker = -1};
  for (std::int64_t id = 0; id < ids_count; ++id) {
    read(shard_of(id, shards), 0, {id}, sight.ledger);
    read(shard_of(id, shards), 1, {id}, sight.weights);
  }
  for (int shard = 0; shard < shards; ++shard) read(shard, 2, {}, sight.tally);
  return sight;
}

/// What each checkpoint in `folder` has, through a mirror that follows them.
std::vector<Glimpse> read_checkpoints(const Cluster& cluster, const std::string& path) {
  Ids all(ids_count);
  std::iota(all.begin(), all.end(), 0);
  std::vector<Glimpse> glimpses;
  const auto reader = std::make_shared<ps::Respond>([&](const ps::Finding& finding) {
    const auto values = [&](std::size_t read) {
      const std::span<const float> rows = finding.slices.at(read).block.rows.span();
      return std::vector(rows.begin(), rows.end());
    };
    glimpses.push_back(
        {"a checkpoint", static_cast<int>(finding.moment.step), values(0), values(1), values(2)});
  });
  ps::Mirror mirror({.files = cluster.files()});
  const ps::Folder folder(*cluster.files(), path);
  for (const std::uint64_t number : folder.numbers()) {
    mirror.move_to(folder.checkpoint(number),
                   ps::read_manifest(*cluster.files(), folder.checkpoint(number)));
    mirror.ask(reader, {.shard = 0,
                        .reads = {{"ledger", ps::Array(all)},
                                  {"weights", ps::Array(all)},
                                  {"roster", ps::Array(all)}}});
  }
  return glimpses;
}

/// Adds the checkpoints to the workload's glimpses, and returns what is wrong with them.
std::optional<std::string> review_saves(const Cluster& cluster, Workload& workload,
                                        Verdict& verdict) try {
  const std::vector<Glimpse> fed = read_checkpoints(cluster, "/feed");
  const std::vector<Glimpse> periodic = read_checkpoints(cluster, ".");
  for (const std::int64_t step : workload.saved_steps) {
    if (std::ranges::count(fed, step, &Glimpse::step) == 0)
      return fmt::format("step {} is not saved", step);
  }
  verdict.saves = static_cast<int>(fed.size());
  verdict.periodic_saves = static_cast<int>(periodic.size());
  verdict.failed_saves = workload.failed_saves;
  workload.glimpses.insert(workload.glimpses.end(), fed.begin(), fed.end());
  workload.glimpses.insert(workload.glimpses.end(), periodic.begin(), periodic.end());
  return std::nullopt;
} catch (const Error& error) {
  return error.what();
}

bool has_all_rows(const Cluster& cluster) {
  for (int shard = 0; shard < cluster.options().servers; ++shard) {
    const std::vector<ps::Shard*> copies = cluster.copies(shard);
    if (copies.empty() || !copies[0]->finished()) return false;
  }
  return true;
}

}  // namespace

Verdict simulate(std::uint64_t seed, Bug bug, bool verbose) {
  Random random(seed);
  ClusterOptions options = draw_cluster(random);
  options.bug = bug;
  options.verbose = verbose;
  const bool wild = random.one_in(3);
  Network network(random, options.servers + options.workers + 1, options.outlives_faults());
  Workload workload(random, options, wild);
  Cluster cluster(network, random, options, std::bind_front(&Workload::run, &workload));
  cluster.log(fmt::format("{} servers, {} replicas, {} workers, {}, drop_workers={}, wild={}",
                          options.servers, options.replicas, options.workers,
                          to_string(options.consistency), options.drop_workers, wild));
  if (random.one_in(2)) cluster.start_reader(std::bind_front(&Workload::watch, &workload));
  Faults faults(network, random, cluster, wild);

  // Faults and the work itself take a few minutes at most.
  const Clock::time_point deadline = network.now() + 20min;
  for (int worker = 0; worker < options.workers; ++worker) {
    while (cluster.running(worker) && network.now() < deadline) cluster.step();
    if (cluster.running(worker)) return {fmt::format("worker {} never ends", worker)};
  }

  Verdict verdict = {.elections = cluster.elections(), .digest = network.digest()};
  verdict.refusals = workload.refusals;
  verdict.is_plain = !options.outlives_faults();
  for (int worker = 0; worker < options.workers; ++worker) {
    const std::string& error = cluster.error(worker);
    verdict.finished = verdict.finished || error.empty();
    if (!error.empty() && !wild && !faults.struck(worker)) {
      return {fmt::format("worker {} failed: {}", worker, error)};
    }
  }
  if (!wild && !workload.reader_errors.empty())
    return {"the reader failed: " + workload.reader_errors[0]};
  if (!wild && workload.failed_saves > 0 && verdict.elections == 0)
    return {"a save failed with no failover"};
  verdict.readings = static_cast<int>(workload.glimpses.size());
  if (const auto trouble = review_saves(cluster, workload, verdict)) return {trouble};
  for (int server = 0; server < options.servers; ++server) {
    if (cluster.has_bad_disk(server)) cluster.crash(server);
  }
  std::optional<Sight> end;
  if (verdict.finished && has_all_rows(cluster)) {
    end = read_shards(cluster, false);
    verdict.dropped_workers = static_cast<int>(std::ranges::count(workload.left, false));
    const Sight other = read_shards(cluster, true);
    if (other.ledger != end->ledger || other.weights != end->weights || other.tally != end->tally) {
      return {"the replicas differ"};
    }
    for (int shard = 0; shard < options.servers; ++shard) {
      if (cluster.copies(shard)[0]->catalog().entry(3).usage().rows > 0)
        return {"a refused call has left rows"};
      for (ps::Shard* copy : cluster.copies(shard)) {
        const bool has_rows = copy->catalog().entry(4).usage().rows > 0;
        if (workload.left[0] && !workload.roster.empty() &&
            has_rows != (workload.roster.back() > 0))
          return {"a replica has missed an erasure or an assign"};
      }
    }
  } else if (verdict.finished && !wild) {
    return {"the job has finished, but some shard has not"};
  }
  verdict.violation = find_violation(workload, options, end);
  return verdict;
}

}  // namespace gradsum::simulation
