// A chart over time, as inline SVG. The page's style sheet gives each series its colour, by class.
#pragma once

#include <string>
#include <vector>

#include "platform/units.hpp"

namespace gleaner::tools::inspect {

class Chart {
 public:
  struct Point {
    Duration time;
    double value;
  };

  /// The vertical axis runs from zero to at least `highest`, and its numbers are followed by `unit`.
  Chart(int width, int height, Duration length, double highest, const char* unit);

  void area(const char* series, const std::vector<Point>& points);
  void line(const char* series, const std::vector<Point>& points);
  /// `tip` is plain text. Of dots that would cover each other, only the first is drawn.
  void dot(const std::string& series, Point point, const std::string& tip);
  /// `label` is plain text, for screen readers.
  [[nodiscard]] std::string svg(const std::string& label) const;

 private:
  [[nodiscard]] double x_of(Duration time) const;
  [[nodiscard]] double y_of(double value) const;
  [[nodiscard]] std::string path_of(const std::vector<Point>& points) const;

  int width_, height_;
  Duration length_;
  double top_;
  std::string axes_, marks_;
  std::vector<bool> has_dot_;
};

}  // namespace gleaner::tools::inspect
