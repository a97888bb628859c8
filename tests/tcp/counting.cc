#include "tests/tcp/counting.h"

#include <numeric>
#include <random>
#include <stdexcept>
#include <string>

namespace gradsum::test {
namespace {

constexpr int width = 16;

}  // namespace

Counting::Counting(Worker& worker, std::int64_t height, int batch)
    : worker_(worker),
      table_(worker.table({.name = "counts", .dim = width, .optimizer = Sgd{1}})),
      batch_(batch),
      counts_(height) {}

Ids Counting::batch_of(int rank) const {
  std::mt19937_64 random(worker_.steps() * worker_.size() + rank);
  Ids ids(batch_);
  for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random() % counts_.size());
  return ids;
}

void Counting::step() {
  const Ids own = batch_of(worker_.rank());
  check(own);
  table_.push(own, Floats(own.size() * width, -1));
  for (int rank = 0; rank < worker_.size(); ++rank) {
    for (const std::int64_t id : batch_of(rank)) ++counts_[id];
  }
  worker_.step();
}

void Counting::check() const {
  Ids all(counts_.size());
  std::iota(all.begin(), all.end(), 0);
  check(all);
}

void Counting::check(const Ids& ids) const {
  const Floats values = rows(table_, ids);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] == static_cast<float>(counts_[ids[i / width]])) continue;
    throw std::runtime_error("row " + std::to_string(ids[i / width]) + " is wrong after step " +
                             std::to_string(worker_.steps()));
  }
}

}  // namespace gradsum::test
