#include "worker/src/checkpoint.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "ps/src/checkpoint/folder.h"
#include "worker/src/checkpoint_leader.h"
#include "worker/src/collectives/collectives.h"
#include "worker/src/gpu/gpu_step.h"
#include "worker/src/replicated_parameter.h"
#include "worker/src/variable.h"

namespace gradsum::detail {
namespace {

constexpr std::size_t path_bytes_max = 4000;

struct Located {
  std::string path;
  ps::Manifest manifest;
};

/// The folder as the servers are to see it. Those of this job may have another working directory.
std::string for_servers(const Job& job, const std::string& folder, const char* operation) {
  if (folder.empty() || folder.size() > path_bytes_max) {
    fail("{}: expected a folder name of 1 to {} bytes, got {}", operation, path_bytes_max,
         folder.size());
  }
  std::error_code error;
  std::string path = job.standalone() ? folder : std::filesystem::absolute(folder, error).string();
  if (error) fail("{}: cannot follow {:?}: {}", operation, folder, error.message());
  while (path.size() > 1 && path.back() == '/') path.pop_back();
  return path;
}

ps::Found find(Job& job, const std::string& folder, const char* operation) {
  const ps::FindCheckpoint request = {for_servers(job, folder, operation)};
  try {
    return job.ask_one<ps::Found>(operation, 0, request);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", operation, error.what()), error.kind());
  }
}

void note_passed_over(const Job& job, const ps::Found& found, const char* operation) {
  if (found.passed_over.empty() || job.rank() != 0) return;
  fmt::print(stderr, "gradsum: {}: {}\n", operation, found.passed_over);
}

Located parse(const ps::Found& found, const char* operation) {
  try {
    return {found.path, ps::parse_manifest({found.manifest.data(), found.manifest.size()},
                                           found.path + "/" + ps::manifest_name)};
  } catch (const Error& error) {
    fail("{}: {}", operation, error.what());
  }
}

/// Waits a little for another job's save to the folder, and is then refused.
ps::SaveOpened lock_and_open(Job& job, Leader& leader, const ps::OpenSave& request) {
  using std::chrono::milliseconds;
  constexpr milliseconds pause(25);
  for (milliseconds left = std::min(job.node().timeout(), milliseconds(5000));; left -= pause) {
    auto opened = leader.ask<ps::SaveOpened>(request);
    if (!opened.busy) return opened;
    if (left <= milliseconds()) fail("another job is saving to {:?}", request.folder);
    job.node().wait_until([&](ps::Clock::duration waited) { return waited >= pause; });
  }
}

/// Opens a save. It is a full one if an increment would rest on damaged files, and older
/// checkpoints would be pruned for it.
ps::SaveOpened open_save(Job& job, Leader& leader, ps::OpenSave request) {
  ps::SaveOpened opened = lock_and_open(job, leader, request);
  try {
    if (opened.base) leader.drive(*opened.base, *opened.base);
    return opened;
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::refused) throw;
    fmt::print(stderr, "gradsum: save: writing all rows, because {}\n", error.what());
    request.incremental = false;
    return lock_and_open(job, leader, request);
  }
}

/// Rates that are set but not yet sent, and the replicated parameters. Collective.
std::vector<ps::HeldByWorkers> gather_held(const Group& group) {
  const std::span<const std::shared_ptr<Variable>> variables = group.job().variables();
  std::vector<std::optional<double>> rates;
  for (const std::shared_ptr<Variable>& variable : variables) rates.push_back(variable->lr());
  rates = agreed_lrs(group.job(), rates);
  std::vector<ps::HeldByWorkers> held_by_workers;
  for (std::uint32_t table = 0; table < variables.size() && group.self() == 0; ++table) {
    if (const ReplicatedParameter* replica = variables[table]->replica()) {
      const double lr = ps::lr_of(replica->options.optimizer);
      held_by_workers.push_back({table, rates[table].value_or(lr), replica->optimizer_steps,
                                 share(replica->storage.to(Device()))});
    } else if (rates[table]) {
      held_by_workers.push_back({table, rates[table]});
    }
  }
  return held_by_workers;
}

/// The declared optimizers, which also take the place of the saved ones in `manifest`.
std::vector<Optimizer> keep_optimizers(Job& job, ps::Manifest& manifest) {
  for (const ps::SavedVariable& saved : manifest.variables) {
    const auto known =
        std::ranges::find(job.variables(), ps::name_of(saved.declaration), &Variable::name);
    if (known == job.variables().end() || (*known)->inherited())
      fail("load: with fresh_optimizers, declare {} first", ps::title_of(saved.declaration));
  }
  std::vector<Optimizer> kept;
  for (const std::shared_ptr<Variable>& variable : job.variables()) {
    kept.push_back(ps::optimizer_of(variable->declaration()));
    for (ps::SavedVariable& saved : manifest.variables) {
      if (ps::name_of(saved.declaration) == variable->name()) saved = saved.afresh(kept.back());
    }
  }
  return kept;
}

void require_fit(Job& job, const Located& checkpoint) {
  for (const std::shared_ptr<Variable>& variable : job.variables()) {
    const ps::SavedVariable* saved = checkpoint.manifest.find(variable->name());
    if (saved == nullptr) {
      fail("load: {:?} has no {}; declare what is new after loading", checkpoint.path,
           ps::title_of(variable->declaration()));
    }
    variable->require_loadable(saved->declaration);
  }
}

/// `values` has the replicated parameters in order, on worker `leader`. Collective.
void restore_replicas(Job& job, const ps::Manifest& manifest, int leader,
                      std::span<const ps::Array<float>> values) {
  for (const std::shared_ptr<Variable>& variable : job.variables()) {
    ReplicatedParameter* replica = variable->replica();
    if (replica == nullptr) continue;
    const Shape shape = replica->storage.shape();
    Tensor storage;
    if (job.rank() != leader) {
      storage = Tensor::empty(shape);
    } else if (!values.empty() && std::ssize(values.front()) == shape.elements()) {
      storage = view(values.front(), shape);
      values = values.subspan(1);
    }
    broadcast(job, storage, leader);
    const ps::SavedVariable& saved = *manifest.find(variable->name());
    replica->storage.copy_from(storage.to(replica->options.device));
    replica->options.optimizer = ps::optimizer_of(saved.declaration);
    replica->optimizer_steps = saved.optimizer_steps;
  }
}

}  // namespace

Checkpoint summary_of(const std::string& path, const ps::Manifest& manifest) {
  return {static_cast<std::int64_t>(manifest.step), manifest.metadata, path,
          manifest.describe_lacks()};
}

void save(Job& job, const std::string& folder, const SaveOptions& options) {
  std::string path;
  job.finish_steps();
  require_no_overflow(job, true);
  const Group group(job, "save", [&]() -> Group::Intent {
    path = for_servers(job, folder, "save");
    if (options.keep < 1) fail("save: expected keep of at least 1, got {}", options.keep);
    if (options.metadata.size() > ps::metadata_bytes_max) {
      fail("save: expected at most {} bytes of metadata, got {}", ps::metadata_bytes_max,
           options.metadata.size());
    }
    ps::require_utf8(options.metadata, "save: the metadata");
    return {fmt::format("save({:?}, incremental={}, keep={})", folder, options.incremental,
                        options.keep),
            static_cast<std::int64_t>(job.steps())};
  });
  const std::vector<ps::HeldByWorkers> held_by_workers = gather_held(group);
  Leader::run(group, "save", [&](Leader& leader) {
    const auto opened = open_save(
        job, leader, {path, options.incremental, static_cast<std::uint32_t>(options.keep)});
    try {
      leader.drive(ps::WritePart{path, opened.number, opened.incremental, held_by_workers},
                   ps::WritePart{path, opened.number, opened.incremental});
      const auto published = leader.ask<ps::Progress>(ps::PublishSave{
          static_cast<std::uint64_t>(std::ranges::max(group.counts())),
          ps::Array(std::vector(options.metadata.begin(), options.metadata.end()))});
      if (!published.warning.empty()) fmt::print(stderr, "gradsum: save: {}\n", published.warning);
    } catch (const Error&) {
      // A full disk gets its room back. If this is refused too, the next save clears up.
      const ps::CheckpointRequest abandon = ps::AbandonSave{};
      job.node().wait(*job.node().start("save", {{.peer = 0, .body = abandon}}, 0));
      throw;
    }
    job.ask_all("save", ps::Saved{!options.metadata.empty()});
  });
  job.node().note_checkpoint(
      fmt::format("that of step {} in {:?}", std::ranges::max(group.counts()), folder));
}

Checkpoint load(Job& job, const std::string& folder, const LoadOptions& options) {
  job.node().wait_for_all();
  std::optional<Located> checkpoint;
  std::vector<Optimizer> fresh;
  const Group group(job, "load", [&]() -> Group::Intent {
    const ps::Found found = find(job, folder, "load");
    if (found.path.empty() && !found.passed_over.empty())
      fail("load: there is no whole checkpoint in {:?}; {}", folder, found.passed_over);
    if (found.path.empty()) fail("load: there is no checkpoint in {:?}", folder);
    checkpoint = parse(found, "load");
    note_passed_over(job, found, "load");
    if (options.fresh_optimizers) fresh = keep_optimizers(job, checkpoint->manifest);
    require_fit(job, *checkpoint);
    return {fmt::format("load({:?}{}), finding {:016x}", folder,
                        options.fresh_optimizers ? ", fresh_optimizers" : "",
                        checkpoint->manifest.checksum)};
  });
  const ps::Manifest& manifest = checkpoint->manifest;
  Leader::run(group, "load", [&](Leader& leader) {
    const ps::VerifyPart verify = {checkpoint->path, manifest.checksum, fresh};
    leader.drive(verify, verify);
  });
  const auto declared = static_cast<std::uint32_t>(job.variables().size());
  try {
    for (const ps::SavedVariable& saved : manifest.variables) job.inherit(saved.declaration);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::refused) job.retract(declared);
    throw;
  }

  try {
    std::vector<ps::Array<float>> replicas;
    Leader::run(group, "load", [&](Leader& leader) {
      replicas = leader.drive(ps::RestorePart{}, ps::RestorePart{}).replicas;
    });
    restore_replicas(job, manifest, group.workers().front(), replicas);
  } catch (const Error& error) {
    // Some tables are replaced and some are not.
    job.node().fail(error.what());
  }
  for (const std::shared_ptr<Variable>& variable : job.variables()) {
    variable->restart(manifest.find(variable->name())->declaration);
  }
  job.restart_at(manifest.step);
  job.node().note_checkpoint(fmt::format("that of step {} in {:?}", manifest.step, folder));
  return summary_of(checkpoint->path, manifest);
}

void require_shared_folder(Job& job) {
  using Phase = ps::CheckFolder::Phase;
  const auto ask = [&](Phase phase) {
    const ps::CheckpointRequest request = ps::CheckFolder{phase};
    const auto call =
        job.node().start("declare",
                         phase == Phase::look ? job.to_all_shards(request)
                                              : ps::Client::Outbox{{.peer = 0, .body = request}},
                         0);
    job.node().wait(*call);
    return call;
  };
  // A first server that cannot write, as to a folder that is only for loading, shows nothing.
  const auto marked = ask(Phase::mark);
  const auto* progress = std::get_if<ps::Progress>(&marked->replies.front());
  if (progress != nullptr && !progress->done) return;
  const auto looked = ask(Phase::look);
  ask(Phase::clear);
  try {
    job.complete(*looked);
  } catch (const Error& error) {
    job.node().fail(fmt::format(
        "the servers could not save this job, since they do not share one --checkpoint folder: {}",
        error.what()));
  }
}

std::optional<Checkpoint> find_checkpoint(Job& job, const std::string& folder) {
  const ps::Found found = find(job, folder, "find_checkpoint");
  if (found.path.empty()) {
    note_passed_over(job, found, "find_checkpoint");
    return std::nullopt;
  }
  return summary_of(found.path, parse(found, "find_checkpoint").manifest);
}

}  // namespace gradsum::detail
