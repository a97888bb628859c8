#include "ps/src/checkpoint/lineage.h"

#include <algorithm>

namespace gradsum::ps {
namespace {

/// The checkpoints of runs further back are left alone.
constexpr std::size_t ancestors_max = 256;

/// Whether `other` is of that run, or the run has gone on from it or from a later one of its run.
bool leads_to(const Manifest& other, const Lineage& lineage) {
  return other.lineage.run == lineage.run ||
         std::ranges::any_of(lineage.resumed, [&](const Ancestor& ancestor) {
           return ancestor.run == other.lineage.run && other.step <= ancestor.step;
         });
}

}  // namespace

bool replaces(const Manifest& newest, const Manifest& other) {
  if (newest.periodic && (!other.periodic || (other.lacks.empty() && !newest.lacks.empty())))
    return false;
  // A save in the background may end after the final one of its run.
  if (other.final && other.lineage.run == newest.lineage.run) return false;
  if (other.lacks.empty()) return leads_to(other, newest.lineage);
  // A job resumes from before what its servers saved in part, and replaces that when it gets there.
  return other.step <= newest.step &&
         (other.lineage.run == newest.lineage.run ||
          std::ranges::count(newest.lineage.resumed, other.lineage.run, &Ancestor::run) > 0);
}

bool overtakes(const Manifest& other, const Manifest& final) {
  return other.lacks.empty() && other.step >= final.step &&
         std::ranges::count(other.lineage.resumed, final.lineage.run, &Ancestor::run) > 0;
}

bool was_stopped_without_workers(const Manifest& manifest, const Manifest& before) {
  if (manifest.version > 1 || before.version > 1 || !manifest.metadata.empty() ||
      manifest.step < before.step)
    return false;
  const auto is_on_servers = [](const SavedVariable& each) {
    return !is_replicated(each.declaration);
  };
  return std::ranges::all_of(manifest.variables, is_on_servers) &&
         !std::ranges::all_of(before.variables, is_on_servers) &&
         std::ranges::all_of(before.variables, [&](const SavedVariable& each) {
           return is_on_servers(each) == (manifest.find(name_of(each.declaration)) != nullptr);
         });
}

Lineage after_loading(Lineage own, const Manifest& loaded) {
  own.resumed = loaded.lineage.resumed;
  if (loaded.lineage.run != own.run)
    own.resumed.insert(own.resumed.begin(), {loaded.lineage.run, loaded.step});
  own.resumed.resize(std::min(own.resumed.size(), ancestors_max));
  return own;
}

}  // namespace gradsum::ps
