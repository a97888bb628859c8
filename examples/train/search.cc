#include "examples/train/search.h"

#include <algorithm>

namespace gradsum::train {
namespace {

Point moved(const Point& from, const Point& by, int times = 1) {
  return {.dim = from.dim + times * by.dim,
          .lr = from.lr + times * by.lr,
          .l2 = from.l2 + times * by.l2};
}

}  // namespace

Search::Search(Point low, Point high, double gain_min)
    : low_(low),
      high_(high),
      gain_min_(gain_min),
      // A higher rate needs a higher penalty, so neither may help alone.
      moves_{{.dim = 1}, {.l2 = 1},          {.lr = 1},           {.l2 = -1},
             {.lr = -1}, {.lr = 1, .l2 = 1}, {.dim = 1, .l2 = 1}, {.dim = -1}} {}

std::vector<Point> Search::propose() const {
  std::vector<Point> points;
  const auto offer = [&](const Point& point) {
    const bool inside = point.dim >= low_.dim && point.dim <= high_.dim && point.lr >= low_.lr &&
                        point.lr <= high_.lr && point.l2 >= low_.l2 && point.l2 <= high_.l2;
    if (inside && points.size() < 2 && !losses_.contains(point) &&
        std::ranges::count(points, point) == 0)
      points.push_back(point);
  };
  offer(joined_.value_or(best_));
  for (const Point& move : moves_) offer(moved(best_, move));
  return points;
}

void Search::record(const std::map<Point, double>& losses) {
  losses_.insert(losses.begin(), losses.end());
  const Point from = best_;
  std::vector<Point> helpful;
  for (const auto& [point, loss] : losses) {
    if (point == from) continue;
    const bool slower = point.dim > from.dim || point.lr < from.lr;
    const bool helps = loss < losses_.at(from) * (1 - (slower ? 2 : 1) * gain_min_);
    if (helps) helpful.push_back(moved(point, from, -1));
    if (helps && loss < losses_.at(best_)) best_ = point;
    const auto move = std::ranges::find(moves_, moved(point, from, -1));
    if (move == moves_.end()) continue;
    helps ? std::rotate(moves_.begin(), move, move + 1) : std::rotate(move, move + 1, moves_.end());
  }
  joined_.reset();
  if (helpful.size() == 2) joined_ = moved(moved(from, helpful[0]), helpful[1]);
}

}  // namespace gradsum::train
