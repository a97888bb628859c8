#pragma once

#include <gradsum/worker/counters.h>

namespace gradsum::detail {

class Job;

Counters read_counters(Job& job);

}  // namespace gradsum::detail
