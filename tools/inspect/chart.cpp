#include "tools/inspect/chart.hpp"

#include <cmath>

#include "tools/inspect/text.hpp"

namespace gleaner::tools::inspect {
namespace {

constexpr int kLeftMargin = 72, kRightMargin = 16, kTopMargin = 8, kBottomMargin = 22;

/// One, two or five times a power of ten, such that at most `most` of them span the range.
double tick_step(double range, int most) {
  const double power = std::pow(10, std::floor(std::log10(range / most)));
  for (const double factor : {1, 2, 5}) {
    if (power * factor * most >= range) return power * factor;
  }
  return power * 10;
}

}  // namespace

Chart::Chart(int width, int height, Duration length, double highest, const char* unit)
    : width_(width), height_(height), length_(length), has_dot_(static_cast<std::size_t>(width) * height) {
  if (!(highest > 0)) highest = 1;
  const double step = tick_step(highest, 5);
  const auto steps = static_cast<int>(std::ceil(highest / step));
  top_ = step * steps;
  for (int tick = 0; tick <= steps; ++tick) {
    const double y = y_of(tick * step);
    axes_ += format(R"(<path class="grid" d="M%d %.1fH%d"/><text x="%d" y="%.1f" text-anchor="end">%g %s</text>)",
                    kLeftMargin, y, width - kRightMargin, kLeftMargin - 8, y + 4, tick * step, tick == 0 ? "" : unit);
  }
  const double seconds = to_milliseconds(length) / 1000, pace = tick_step(seconds, width / 90);
  for (int tick = 0; tick * pace <= seconds; ++tick) {
    axes_ += format(R"(<text x="%.1f" y="%d" text-anchor="middle">%g s</text>)",
                    x_of(Duration(std::llround(tick * pace * 1e9))), height - 4, tick * pace);
  }
}

double Chart::x_of(Duration time) const {
  return kLeftMargin +
         (width_ - kLeftMargin - kRightMargin) * std::clamp(to_milliseconds(time) / to_milliseconds(length_), 0.0, 1.0);
}

double Chart::y_of(double value) const {
  return height_ - kBottomMargin - (height_ - kTopMargin - kBottomMargin) * std::clamp(value / top_, 0.0, 1.0);
}

/// Where many points fall in one column of pixels, the highest stands for them.
std::string Chart::path_of(const std::vector<Point>& points) const {
  const bool is_crowded = points.size() > static_cast<std::size_t>(width_) / 2;
  std::string path;
  for (auto point = points.begin(); point != points.end();) {
    const double x = x_of(point->time);
    double highest = point->value;
    while (++point != points.end() && is_crowded && x_of(point->time) < x + 2)
      highest = std::max(highest, point->value);
    path += format(" %.1f %.1f", x, y_of(highest));
  }
  return path;
}

void Chart::area(const char* series, const std::vector<Point>& points) {
  if (points.empty()) return;
  marks_ += format(R"(<path class="area %s" d="M%.1f %.1f%sV%.1fZ"/>)", series, x_of(points.front().time), y_of(0),
                   path_of(points).c_str(), y_of(0));
}

void Chart::line(const char* series, const std::vector<Point>& points) {
  if (!points.empty()) marks_ += format(R"(<path class="line %s" d="M%s"/>)", series, path_of(points).c_str());
}

void Chart::dot(const std::string& series, Point point, const std::string& tip) {
  const double x = x_of(point.time), y = y_of(point.value);
  auto covered = has_dot_[static_cast<std::size_t>(y / 2) * width_ + static_cast<std::size_t>(x / 2)];
  if (covered) return;
  covered = true;
  marks_ += format(R"(<circle class="%s" cx="%.1f" cy="%.1f" r="2.4"><title>%s</title></circle>)", series.c_str(), x, y,
                   html_text(tip).c_str());
}

std::string Chart::svg(const std::string& label) const {
  return format(R"(<svg role="img" aria-label="%s" viewBox="0 0 %d %d">)", html_text(label).c_str(), width_, height_) +
         axes_ + marks_ + "</svg>";
}

}  // namespace gleaner::tools::inspect
