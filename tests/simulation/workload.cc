#include "tests/simulation/workload.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace gradsum::simulation {
namespace {

/// Low ids are hot, and high ones rare enough to be evicted.
std::int64_t draw_id(Random& random) { return random.between(0, random.between(0, ids_count - 1)); }

Batch draw_batch(Random& random) {
  Batch batch;
  for (int i = random.between(0, 10); i > 0; --i) batch.ledger.push_back(draw_id(random));
  for (int i = random.between(0, 8); i > 0; --i) {
    const std::int64_t id = draw_id(random);
    if (std::ranges::count(batch.ids, id) > 0) continue;
    batch.ids.push_back(id);
    // Of very different sizes, so that another order of summation gives other bits.
    for (int column = 0; column < 2; ++column) {
      const auto scale = static_cast<float>(1 << random.between(0, 20));
      batch.gradients.push_back(static_cast<float>(random.between(-999, 999)) / 7 * scale);
    }
  }
  return batch;
}

}  // namespace

Workload::Workload(Random& source, const ClusterOptions& cluster, bool may_fail)
    : random(source),
      ledger{.name = "ledger", .dim = cluster.workers, .optimizer = Sgd{.lr = 1}},
      weights{.name = "weights",
              .dim = 2,
              .optimizer = Sgd{.lr = 0.25, .momentum = 0.5},
              .init = Constant{3}},
      batches(cluster.workers),
      limits_memory(cluster.limits_memory),
      looks_ahead(random.one_in(2)),
      begun(cluster.workers),
      returned(cluster.workers),
      left(cluster.workers) {
  if (random.one_in(2)) ledger.rows = ids_count;
  if (cluster.consistency.slack > 0 && random.one_in(2)) ledger.cache_rows = random.between(1, 24);
  if (random.one_in(2)) weights.rows = ids_count;
  if (random.one_in(2)) weights.min_count = random.between(2, 4);
  if (random.one_in(2)) weights.evict_after_steps = random.between(1, 6);
  const int steps_min = random.between(5, 24);
  for (std::vector<Batch>& own : batches) {
    own.resize(steps_min + (random.one_in(2) ? random.between(0, 6) : 0));
    for (Batch& batch : own) batch = draw_batch(random);
  }
  if (!cluster.drop_workers) {
    for (std::size_t step = 0; step < batches[0].size(); ++step) {
      const float before = step == 0 ? 0 : roster.back();
      roster.push_back(step == 0 || !random.one_in(3) ? before
                       : before > 0                   ? 0
                                                      : static_cast<float>(step + 1));
    }
  }
  // A worker that dies inside a collective fails the job, and so does one that async has let fall
  // a timeout behind.
  if (cluster.drop_workers || (cluster.consistency.async && !may_fail)) return;
  for (int i = random.between(0, 3); i > 0; --i)
    meetings.push_back(random.between(0, steps_min - 1));
  saves_async = !random.one_in(3);
  if (may_fail && random.one_in(3)) reload_at = random.between(1, steps_min - 1);
  if (reload_at > 0) save_at = random.between(-1, reload_at - 1);
}

void Workload::ask_too_much(Worker& worker, const Table& ballast, int kind) {
  Ids ids(200);
  std::iota(ids.begin(), ids.end(), 0);
  const std::vector<float> rows(ids.size() * 256, 1);
  try {
    if (kind == 0) worker.parameter({.name = "wide", .shape = {40'000}});
    if (kind == 1) ballast.push(ids, rows);
    if (kind == 2) ballast.assign(ids, rows);
    ++wrongly_accepted;
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::refused) throw;
    ++refusals;
  }
}

void Workload::finish(const std::optional<Saving>& saving) try {
  if (!saving) return;
  saving->get();
  saved_steps.insert(saving->step());
} catch (const Error& error) {
  if (error.kind() != Error::Kind::refused) throw;
  ++failed_saves;
}

void Workload::watch(const std::function<Reader()>& attach,
                     const std::function<void(Clock::duration)>& rest) {
  Ids all(ids_count);
  std::iota(all.begin(), all.end(), 0);
  for (std::optional<Reader> reader;; rest(random.up_to(random.one_in(2) ? 10ms : 2s))) {
    const bool scans = random.one_in(4);
    try {
      if (!reader || random.one_in(20)) reader = attach();
      if (!reader->tables().contains("roster")) {
        reader->refresh();
        continue;
      }
      Glimpse glimpse = {"a reader"};
      if (scans) {
        glimpse.weights.assign(2 * ids_count, 3);
        for (const auto& [ids, rows] : reader->table("weights").scan({.batch_rows = 3})) {
          for (std::int64_t i = 0; i < ids.size(); ++i)
            std::copy_n(rows.data<float>() + 2 * i, 2,
                        &glimpse.weights[2 * ids.data<std::int64_t>()[i]]);
          rest(random.up_to(1s));
        }
      } else {
        const std::vector<Tensor> pulled = reader->pull({{reader->table("ledger"), all},
                                                         {reader->table("weights"), all},
                                                         {reader->table("roster"), all}});
        glimpse.ledger = pulled[0].to_vector<float>();
        glimpse.weights = pulled[1].to_vector<float>();
        glimpse.roster = pulled[2].to_vector<float>();
      }
      glimpse.step = static_cast<int>(reader->step());
      glimpses.push_back(std::move(glimpse));
    } catch (const Error& error) {
      if (!scans) reader_errors.emplace_back(error.what());
    }
  }
}

void Workload::run(Worker& worker, const std::function<void(Clock::duration)>& compute) {
  const int rank = worker.rank();
  const Table counts = worker.table(ledger);
  const Table model = worker.table(weights);
  const Parameter tally =
      worker.parameter({.name = "tally", .shape = {worker.size()}, .optimizer = Sgd{.lr = 1}});
  const Table ballast = worker.table({.name = "ballast", .dim = 256});
  const Table members = worker.table({.name = "roster", .dim = 1});
  std::optional<Saving> saving;
  Ids all(ids_count);
  std::iota(all.begin(), all.end(), 0);
  std::vector<float> own_column(worker.size());
  own_column[rank] = -1;

  for (int step = 0; step < std::ssize(batches[rank]); ++step) {
    const bool meets = std::ranges::count(meetings, step) > 0;
    if (meets) {
      const auto term = static_cast<float>(step << (5 * rank));
      const float sum = worker.allreduce(Tensor::borrow(&term, {1})).to_vector<float>()[0];
      const int ones = ((1 << (5 * worker.size())) - 1) / 31;
      wrong_sums += sum == static_cast<float>(step * ones) ? 0 : 1;
    }
    if (meets && limits_memory) ask_too_much(worker, ballast, 0);
    if (limits_memory && random.one_in(12)) ask_too_much(worker, ballast, random.between(1, 2));
    const bool saves = (meets && saves_async) || step == save_at || step == reload_at;
    if (saves || random.one_in(10)) finish(std::exchange(saving, std::nullopt));
    if (meets && saves_async) saving = worker.save_async("/feed", {.incremental = true, .keep = 9});
    if (step == save_at || step == reload_at) finish(std::exchange(saving, std::nullopt));
    if (step == save_at) worker.save("/saved");
    if (step == reload_at) {
      worker.save("/saved", {.incremental = true});
      worker.load("/saved");
    }
    if (rank == 0 && step > 0 && !roster.empty() && roster[step] != roster[step - 1])
      roster[step] == 0 ? members.erase(all)
                        : members.assign(all, std::vector(ids_count, roster[step]));
    const std::array pulls = {counts.pull_async(all), model.pull_async(all), tally.pull_async()};
    // Whatever comes before the next pulls, they must give what plain ones would.
    for (int ahead = looks_ahead ? random.between(0, 2) : 0; ahead > 0; --ahead) {
      counts.prefetch(all);
      model.prefetch(all);
    }
    const auto look = [&] {
      Sight sight = {.worker = rank, .steps = step, .met = meets || step == reload_at};
      sight.ledger = pulls[0].get().to_vector<float>();
      sight.weights = pulls[1].get().to_vector<float>();
      sight.tally = pulls[2].get().to_vector<float>();
      sight.begun = begun;
      sight.begun[rank] = step;
      sights.push_back(std::move(sight));
    };
    // A pull that is still under way at the step must not see that step.
    const bool looks_late = random.one_in(2);
    if (!looks_late) {
      look();
      compute(random.up_to(3s));
    }
    const Batch& batch = batches[rank][step];
    std::vector<float> ones;
    for (std::size_t i = 0; i < batch.ledger.size(); ++i) {
      ones.insert(ones.end(), own_column.begin(), own_column.end());
    }
    // The push of a pulled batch names it, and uses the slots that the pull has found.
    if (random.one_in(2)) model.pull_async(batch.ids);
    counts.push(batch.ledger, ones);
    model.push(batch.ids, batch.gradients);
    tally.push(own_column);
    ++begun[rank];
    worker.step();
    ++returned[rank];
    if (looks_late) look();
  }
  finish(saving);
  worker.close();
  left[rank] = true;
}

}  // namespace gradsum::simulation
