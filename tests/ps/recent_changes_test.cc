#include "ps/src/tables/recent_changes.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "tests/ps/traffic.h"

namespace gradsum::ps {
namespace {

std::vector<std::uint32_t> changed_of(const RecentChanges& changes, const Ids& ids,
                                      std::uint64_t since) {
  std::vector<std::uint32_t> places(ids.size());
  places.resize(changes.select(ids, since, places.data()));
  return places;
}

TEST(RecentChanges, NoChangeIsMissedAsVersionsWrapAndTheFilterGrows) {
  std::mt19937 random(1);
  const Ids all = ids_from(0, 2000);
  RecentChanges changes(0);
  // By round: the version that its watch has given. By id: the last round that has changed it.
  std::vector<std::uint64_t> versions;
  std::map<std::int64_t, std::size_t> changed_in;
  for (std::size_t round = 0; round < 700; ++round) {
    changes.watch(round * 20);
    versions.push_back(changes.version());
    Ids ids(random() % 30);
    for (std::int64_t& id : ids) changed_in[id = all[random() % all.size()]] = round;
    changes.note(ids);

    const std::size_t since = round - random() % std::min<std::size_t>(round + 1, 300);
    const std::vector<std::uint32_t> found = changed_of(changes, all, versions[since]);
    for (const auto& [id, last] : changed_in) {
      ASSERT_TRUE(last < since || std::ranges::binary_search(found, id)) << "round " << round;
    }
  }
}

TEST(RecentChanges, FewRowsAreTakenForChangedUnlessTheVersionIsUnknown) {
  RecentChanges changes(1);
  changes.watch(30'000);
  const std::uint64_t since = changes.version();
  const Ids others = ids_from(100'000, 30'000);
  EXPECT_EQ(changed_of(changes, others, since).size(), 0U);
  changes.note(ids_from(0, 30'000));
  EXPECT_LT(changed_of(changes, others, since).size(), 2000U);

  for (const std::uint64_t copy : {0, 2})
    EXPECT_EQ(changed_of(changes, others, RecentChanges(copy).version()).size(), others.size());
  changes.note_all();
  EXPECT_EQ(changed_of(changes, others, since).size(), others.size());
}

}  // namespace
}  // namespace gradsum::ps
