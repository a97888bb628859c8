#include "ps/src/server/board.h"

#include <map>
#include <span>
#include <utility>

namespace gradsum::ps {
namespace {

void append(std::span<const Count> counts, std::vector<std::int64_t>& values) {
  for (const Count& count : counts) values.push_back(count.get());
}

}  // namespace

Reading Sheet::read() const {
  std::vector<std::int64_t> of_shard;
  std::vector<std::int64_t> of_tables;
  std::vector<std::int64_t> of_workers;
  std::vector<std::string> names;
  append(counts, of_shard);
  for (const auto& worker : workers) append(worker, of_workers);
  const std::lock_guard lock(mutex);
  for (const Table& table : tables) {
    names.push_back(table.name);
    append(table.counts, of_tables);
  }
  return {shard,
          replica,
          std::move(names),
          {Array(std::move(of_shard)), Array(std::move(of_tables)), Array(std::move(of_workers))}};
}

void Board::post(std::weak_ptr<const Sheet> sheet) {
  const std::lock_guard lock(mutex_);
  std::erase_if(sheets_, [](const auto& each) { return each.expired(); });
  sheets_.push_back(std::move(sheet));
}

std::vector<Reading> Board::read() const {
  std::map<std::pair<int, int>, std::shared_ptr<const Sheet>> latest;
  {
    const std::lock_guard lock(mutex_);
    for (const std::weak_ptr<const Sheet>& each : sheets_) {
      if (const auto sheet = each.lock()) latest[{sheet->shard, sheet->replica}] = sheet;
    }
  }
  std::vector<Reading> readings;
  readings.reserve(latest.size());
  for (const auto& [place, sheet] : latest) readings.push_back(sheet->read());
  return readings;
}

}  // namespace gradsum::ps
