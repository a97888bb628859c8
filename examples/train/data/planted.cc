#include "examples/train/data/planted.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <iterator>
#include <numeric>

#include "examples/train/data/random.h"

namespace gradsum::train {
namespace {

using Vector = std::array<double, 4>;

double uniform(Random& random, double deviation) {
  return (2 * random.unit() - 1) * std::sqrt(3.0) * deviation;
}

std::vector<Vector> draw_vectors(Random& random, std::size_t count) {
  std::vector<Vector> vectors(count);
  for (Vector& vector : vectors) {
    for (double& value : vector) value = uniform(random, 0.7);
  }
  return vectors;
}

}  // namespace

Inputs planted_ratings(std::uint64_t seed) {
  Random random(hash_text(seed, "planted"));
  const std::vector<Vector> users = draw_vectors(random, 2000);
  const std::vector<Vector> items = draw_vectors(random, 1000);
  const auto draw_rows = [&](std::string name, int rows) {
    std::string text = "user,item,rating\n";
    for (int row = 0; row < rows; ++row) {
      const std::size_t user = random.below(users.size());
      const std::size_t item = random.below(items.size());
      const double rating = std::inner_product(users[user].begin(), users[user].end(),
                                               items[item].begin(), uniform(random, planted_noise));
      fmt::format_to(std::back_inserter(text), "{},{},{:.3f}\n", user, item, rating);
    }
    return Source::memory(std::move(name), std::move(text));
  };
  Inputs inputs;
  inputs.train.push_back(draw_rows("planted training ratings", 200'000));
  inputs.test.push_back(draw_rows("planted test ratings", 20'000));
  return inputs;
}

}  // namespace gradsum::train
