#include "examples/train/ranker.h"

#include <utility>

#include "examples/train/data/random.h"

namespace gradsum::train {
namespace {

double env(const char* name, double usual) {
  const char* v = getenv(name);
  return v ? atof(v) : usual;
}
const std::int64_t negatives_drawn = static_cast<std::int64_t>(env("K", 64));
/// How much all the negatives of a row count, beside its one item.
const double negatives_weight = env("A", 4);
const double mode = env("M", 0);

Value scores_of(const Value& users, const Value& items, const Value& biases) {
  return sum(users * items, 1) + sum(biases, 1);
}

}  // namespace

Ranker::Ranker(Worker& worker, const Settings& settings, std::vector<std::int64_t> items)
    : worker_(worker),
      settings_(settings),
      items_(std::move(items)),
      factors_(worker.table(settings.table("factors", settings.dim))),
      biases_(worker.table(settings.table("biases", 1))) {}

Tensor Ranker::column(const Batch& batch, int number) const {
  const Tensor pairs = Tensor::from(batch.ids, {std::ssize(batch.labels), 2});
  return pairs.slice(1, number, number + 1).reshape({pairs.shape()[0]}).to(settings_.device);
}

void Ranker::fetch(const Batch& batch) {
  // All workers draw the same, so that their number does not change what is learnt.
  Random random(hash_number(hash_text(settings_.seed, "negatives"),
                            static_cast<std::uint64_t>(worker_.steps())));
  std::vector<std::int64_t> drawn(negatives_drawn);
  for (std::int64_t& id : drawn) id = items_[random.below(items_.size())];
  const Tensor negatives = Tensor::from(drawn).to(settings_.device);
  const Tensor items = column(batch, 1);

  const Tape tape;
  fetched_.push({.tape = tape,
                 .users = tape.pull(factors_, column(batch, 0)),  // (rows, dim)
                 .items = tape.pull(factors_, items),
                 .item_biases = tape.pull(biases_, items),     // (rows, 1)
                 .negatives = tape.pull(factors_, negatives),  // (negatives, dim)
                 .negative_biases = tape.pull(biases_, negatives)});
}

std::span<const float> Ranker::forward(const Batch& /*batch*/) {
  pulls_ = std::move(fetched_.front());
  fetched_.pop();
  scores_ = scores_of(pulls_.users, pulls_.items, pulls_.item_biases);
  host_scores_ = scores_.tensor().to_vector<float>();
  return host_scores_;
}

double Ranker::backward(const Batch& batch) {
  const auto& [tape, users, items, item_biases, negatives, negative_biases] = pulls_;
  const auto error = [&, &tape = tape](const Value& scores, double target) {
    const Value t = tape.constant(
        Tensor::full(scores.tensor().shape(), target, DType::float32, settings_.device));
    return mode == 0     ? logistic_loss(scores, t)
           : target == 0 ? scores * scores
                         : squared_loss(scores, t);
  };
  const double share = negatives_weight / negatives_drawn;
  const Value weights = tape.constant(Tensor::from(batch.weights).to(settings_.device));

  const Value others =
      dot(users, transpose(negatives)) + transpose(negative_biases);  // (rows, negatives)
  const Value loss = sum(weights * (error(scores_, 1) + share * sum(error(others, 0), 1)));
  const Value norms =
      sum(users * users + items * items, 1) + env("N", 0) * share * sum(negatives * negatives);
  tape.backward(loss + settings_.l2 / 2 * sum(weights * norms));
  tape.push();
  return loss.tensor().to_vector<float>().front();
}

std::span<const float> Ranker::score(const Batch& batch) {
  const Tape tape;
  const auto stored = [&](const Table& table, int number) {
    return tape.constant(table.pull_stored(column(batch, number)));
  };
  host_scores_ = scores_of(stored(factors_, 0), stored(factors_, 1), stored(biases_, 1))
                     .tensor()
                     .to_vector<float>();
  return host_scores_;
}

}  // namespace gradsum::train
