#include "examples/train/deepfm.h"

#include <gmock/gmock.h>

#include <cmath>

#include "examples/train/bags.h"
#include "examples/train/fm.h"
#include "tests/train/support.h"

namespace gradsum::train {
namespace {

using testing::ElementsAre;

TEST(BagsByField, SortEachExamplesFeaturesAndLeaveMissingFieldsEmpty) {
  const Batch batch{.ids = {10, 11, 12, 13},
                    .values = {1, 2, 3, 4},
                    .fields = {1, 0, 1, 0},
                    .offsets = {0, 3, 3, 4},
                    .labels = {0, 0, 0},
                    .weights = {1, 1, 1}};
  const Bags bags = bags_by_field(batch, 2, {});
  EXPECT_THAT(bags.ids.to_vector<std::int64_t>(), ElementsAre(1, 0, 2, 3));
  EXPECT_THAT(bags.weights.to_vector<float>(), ElementsAre(2, 1, 3, 4));
  EXPECT_THAT(bags.offsets.to_vector<std::int64_t>(), ElementsAre(0, 1, 3, 3, 3, 4));
}

TEST(DeepFm, IsAFactorizationMachineWhileItsLastLayerIsZero) {
  const Problem problem = problem_of("1 1:0.5 2:2 3:-1 4:1 5:3\n0\n0 2:1 9:2\n1 7:2\n");
  const Batch batch = parse_all(*problem.train, *problem.parser);
  const Settings settings{
      .dim = 3, .init_std = 0.5, .optimizer = Sgd{.lr = 1}, .dense_optimizer = Sgd{.lr = 1}};
  const int status = run({}, [&](Worker& worker) {
    DeepFm model(worker, problem, settings);
    const Parameter last = worker.parameter(
        settings.parameter("layer2.weights", {32, 1}, Normal{.std = 0.5 / std::sqrt(32.0)}));
    last.push(last.pull());
    worker.step();

    const Tape tape;
    const Tensor ids = Tensor::from(batch.ids);
    const Value rows = concatenate({tape.pull(worker.table(settings.table("factors", 3)), ids),
                                    tape.pull(worker.table(settings.table("weights", 1)), ids)},
                                   1);
    FmMath math(3);
    const auto expected =
        math.forward(batch, rows.tensor().to_vector<float>(), problem.labels.base_score());
    model.fetch(batch);
    const auto scores = model.forward(batch);
    ASSERT_EQ(scores.size(), 4);
    for (std::size_t i = 0; i < scores.size(); ++i) EXPECT_NEAR(scores[i], expected[i], 1e-5);
  });
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace gradsum::train
