#include "ps/src/checkpoint/lineage.h"

#include <algorithm>

namespace gradsum::ps {
namespace {

/// The checkpoints of runs further back are left alone.
constexpr std::size_t ancestors_max = 256;

/// Whether `lineage` has gone on from `other`, or from a later checkpoint of its run.
bool leads_to(const Manifest& other, const Lineage& lineage) {
  return other.lineage.run == lineage.run ||
         std::ranges::any_of(lineage.resumed, [&](const Ancestor& ancestor) {
           return ancestor.run == other.lineage.run && other.step <= ancestor.step;
         });
}

}  // namespace

bool replaces(const Manifest& newest, const Manifest& other) {
  if (other.lacks.empty()) return leads_to(other, newest.lineage);
  // A job resumes from before what its servers saved in part, and replaces that when it gets there.
  return other.step <= newest.step &&
         (other.lineage.run == newest.lineage.run ||
          std::ranges::count(newest.lineage.resumed, other.lineage.run, &Ancestor::run) > 0);
}

Lineage after_loading(Lineage own, const Manifest& loaded) {
  if (leads_to(loaded, own)) return own;
  own.resumed = loaded.lineage.resumed;
  own.resumed.insert(own.resumed.begin(), {loaded.lineage.run, loaded.step});
  own.resumed.resize(std::min(own.resumed.size(), ancestors_max));
  return own;
}

}  // namespace gradsum::ps
