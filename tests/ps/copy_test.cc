#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "ps/src/server/catalog.h"

namespace gradsum::ps {
namespace {

TEST(Copy, AReplicaThatCatchesUpDuringTrainingEndsEqual) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    const ShardOptions options;
    Catalog source(options);
    Catalog target(options);
    source.declare({0, TableOptions{.name = "t", .dim = 2, .optimizer = Adam{}}});
    source.declare({1, ParameterOptions{.name = "p", .shape = {9}, .optimizer = Adam{}}});
    std::uint64_t clock = 0;
    const auto train = [&](const std::vector<Catalog*>& catalogs) {
      const auto draw = [&](std::size_t count) {
        std::vector<float> values(count);
        for (float& value : values) value = static_cast<float>(random() % 100);
        return Array(std::move(values));
      };
      const std::int64_t id = static_cast<std::int64_t>(random() % (10 + clock));
      const Step step = {.updates = {{0, true, {}, Array(std::vector{id, id + 1}), draw(4)},
                                     {1, true, {}, {}, draw(9)}}};
      const Step* only = &step;
      ++clock;
      for (Catalog* catalog : catalogs) catalog->apply({&only, 1}, 1, clock);
    };
    while (clock < 20) train({&source});
    for (std::uint32_t table = 0; table < 2; ++table) {
      const Catalog::Entry& entry = source.entries()[table];
      target.declare({table, entry.declaration});
      target.reset(table, entry.declaration, entry.optimizer_steps);
    }
    Catalog::Cursor cursor;
    while (const std::optional<Slice> slice = source.copy_out(cursor, random() % 80)) {
      target.copy_in(*slice);
      train({&source, &target});
    }
    for (int i = 0; i < 30; ++i) train({&source, &target});
    std::vector<std::int64_t> ids(200);
    std::iota(ids.begin(), ids.end(), 0);
    for (const Pull& pull : {Pull{0, Array(ids)}, Pull{1}}) {
      ASSERT_TRUE(
          std::ranges::equal(source.pull(pull).values.span(), target.pull(pull).values.span()));
    }
  }
}

}  // namespace
}  // namespace gradsum::ps
