#pragma once

#include "ps/src/checkpoint/manifest.h"

// How checkpoints descend from each other. A job may remove its own, and those that led up to what
// it has last loaded.

namespace gradsum::ps {

/// Whether the job that has saved `newest` has replaced `other` with it. A periodic checkpoint
/// replaces only its like.
bool replaces(const Manifest& newest, const Manifest& other);

/// Whether `other` is from a job that had resumed the run of `final`, and come as far, before that
/// run's servers got to save it.
bool overtakes(const Manifest& other, const Manifest& final);

/// Version 1 does not mark what a stopping server saved. It shows as having all variables of the
/// checkpoint `before` it but the replicated parameters.
bool was_stopped_without_workers(const Manifest& manifest, const Manifest& before);

/// What `own` becomes when its job loads `loaded`: whatever it has loaded before counts no longer.
Lineage after_loading(Lineage own, const Manifest& loaded);

}  // namespace gradsum::ps
