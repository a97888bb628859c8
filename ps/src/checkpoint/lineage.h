#pragma once

#include "ps/src/checkpoint/manifest.h"

// Which checkpoints a job may remove: its own, and those that led up to what it has loaded.

namespace gradsum::ps {

/// Whether the job that has saved `newest` has replaced `other` with it.
bool replaces(const Manifest& newest, const Manifest& other);

/// What `own` becomes when its job loads `loaded`.
Lineage after_loading(Lineage own, const Manifest& loaded);

}  // namespace gradsum::ps
