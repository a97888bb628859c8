#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace gradsum::train {

/// The settings that trials choose, as steps up or down from the first guess.
struct Point {
  int dim = 0;
  int lr = 0;
  int l2 = 0;

  auto operator<=>(const Point&) const = default;
};

/// A descent on that lattice, two points at a time. It tries the neighbours of the best point so
/// far, and first goes on in the direction that has just helped.
class Search {
 public:
  /// It stays within these two corners, and moves only where the loss is lower by the share
  /// `gain_min`, or by twice that if the move makes training slower.
  Search(Point low, Point high, double gain_min);

  const Point& best() const { return best_; }
  /// Up to two points that have no loss yet. None if the best has no such neighbour.
  std::vector<Point> propose() const;
  /// Takes the losses of what propose() gave. That of a failed trial is infinite.
  void record(const std::map<Point, double>& losses);

 private:
  Point low_;
  Point high_;
  double gain_min_;
  Point best_;
  /// The most promising first.
  std::vector<Point> moves_;
  /// Where two moves that each helped lead together.
  std::optional<Point> joined_;
  std::map<Point, double> losses_;
};

}  // namespace gradsum::train
