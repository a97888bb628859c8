#include "worker/src/checkpoint.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "ps/src/checkpoint/folder.h"
#include "worker/src/checkpoint_leader.h"
#include "worker/src/collectives/collectives.h"
#include "worker/src/replicated_parameter.h"
#include "worker/src/saves.h"
#include "worker/src/variable.h"

namespace gradsum::detail {
namespace {

constexpr std::size_t path_bytes_max = 4000;

struct Located {
  std::string path;
  ps::Manifest manifest;
};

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

Checkpoint summary_of(const std::string& path, const ps::Manifest& manifest) {
  return {static_cast<std::int64_t>(manifest.step), manifest.metadata, path,
          manifest.describe_lacks(), manifest.runs()};
}

Checkpoint load(Job& job, const std::string& folder, const LoadOptions& options) {
  job.saves().finish_together();
  job.node().wait_for_all();
  std::optional<Located> checkpoint;
  std::vector<Optimizer> fresh;
  const Group group(job, "load", [&]() -> Group::Intent {
    job.saves().require_no_failure_in(for_servers(job, folder, "load"));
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
    leader.drive(verify, "load: verifying");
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
      replicas = leader.drive(ps::RestorePart{}, "load: reading").replicas;
    });
    restore_replicas(job, manifest, group.workers().front(), replicas);
  } catch (const Error& error) {
    // Some tables are replaced and some are not.
    job.node().fail(error.what());
  }
  for (const std::shared_ptr<Variable>& variable : job.variables()) {
    variable->restart(manifest.find(variable->name())->declaration);
  }
  Checkpoint loaded = summary_of(checkpoint->path, manifest);
  job.restart_at(manifest.step, loaded.runs);
  job.saves().note_checkpoint(manifest.step, folder);
  return loaded;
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
  job.saves().finish();
  const ps::Found found = find(job, folder, "find_checkpoint");
  if (found.path.empty()) {
    note_passed_over(job, found, "find_checkpoint");
    return std::nullopt;
  }
  return summary_of(found.path, parse(found, "find_checkpoint").manifest);
}

}  // namespace gradsum::detail
