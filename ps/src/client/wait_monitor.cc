#include "ps/src/client/wait_monitor.h"

#include <algorithm>
#include <set>
#include <utility>

namespace gradsum::ps {

bool WaitMonitor::advance(Duration waited) {
  // After a gap, the others' silence proves nothing: this process has not been listening.
  watched_ += std::min(waited - std::exchange(latest_, waited), 2 * interval());
  if (watched_ - probed_ < interval()) return false;
  probed_ = watched_;
  return true;
}

void WaitMonitor::note(int shard, const Waiting& answer) {
  Report& report = reports_[shard];
  const Duration before = std::max(watched_ - interval(), Duration());
  std::map<int, Sign> workers;
  for (std::size_t i = 0; i < std::min(answer.workers.size(), answer.messages.size()); ++i) {
    const Sign sign = {answer.messages.data()[i], before};
    const auto known = report.workers.find(answer.workers.data()[i]);
    const bool same = known != report.workers.end() && known->second.messages == sign.messages;
    workers[answer.workers.data()[i]] = same ? known->second : sign;
  }
  report.answered = watched_;
  if (!workers.empty()) report.explained = before;
  report.workers = std::move(workers);
}

const WaitMonitor::Report* WaitMonitor::recent(int shard) const {
  const auto found = reports_.find(shard);
  const bool is_recent =
      found != reports_.end() && watched_ - found->second.answered <= timeout_ / 2;
  return is_recent ? &found->second : nullptr;
}

std::vector<int> WaitMonitor::stalled_shards(std::span<const int> shards) const {
  std::vector<int> silent;
  std::vector<int> slow;
  for (const int shard : shards) {
    const auto found = reports_.find(shard);
    if (watched_ - (found == reports_.end() ? Duration() : found->second.explained) < timeout_)
      continue;
    (recent(shard) != nullptr ? slow : silent).push_back(shard);
  }
  return silent.empty() ? slow : silent;
}

WaitMonitor::Absence WaitMonitor::silent_workers(std::span<const int> shards) const {
  Absence nearly;
  for (const int shard : shards) {
    const Report* report = recent(shard);
    if (report == nullptr) continue;
    Absence absence = {shard};
    for (const auto& [worker, sign] : report->workers) {
      // Those that fell silent together are named together.
      if (watched_ - sign.time < timeout_ - 2 * interval()) continue;
      absence.overdue = absence.overdue || watched_ - sign.time >= timeout_;
      absence.workers.push_back(worker);
      absence.unheard = absence.unheard && sign.messages == 0;
    }
    if (absence.overdue) return absence;
    if (!absence.workers.empty()) nearly = std::move(absence);
  }
  return nearly;
}

std::vector<int> WaitMonitor::late_workers(std::span<const int> shards) const {
  std::set<int> workers;
  for (const int shard : shards) {
    const Report* report = recent(shard);
    // The missing workers may be waiting for the silent server too.
    if (report == nullptr) return {};
    for (const auto& [worker, sign] : report->workers) workers.insert(worker);
  }
  return {workers.begin(), workers.end()};
}

}  // namespace gradsum::ps
