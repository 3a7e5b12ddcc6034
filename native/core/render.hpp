// A frame as a list of shapes. Replays store these lists, so one player renders every simulator.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace simyard {

using Color = std::uint32_t;  // 0xRRGGBBAA

constexpr Color with_alpha(Color color, Color alpha) { return (color & ~Color{0xff}) | alpha; }

struct Point {
  float x, y;  // In the simulator's units; y increases downward.
};

struct Shape {
  enum Kind : std::uint32_t { kBox, kDisc, kLine };

  Kind kind;
  Color color;
  // A box's opposite corners, a line's endpoints, or a disc's center in both.
  Point from, to;
  float size;  // A disc's radius or a line's width.
};

// Shapes are drawn in order. The first shape of a background must be a box, which defines the
// extent of the image.
struct Drawing {
  void add_box(Point from, Point to, Color color) {
    shapes.push_back({Shape::kBox, color, from, to, 0});
  }
  void add_square(Point center, float half_width, Color color) {
    add_box({center.x - half_width, center.y - half_width},
            {center.x + half_width, center.y + half_width}, color);
  }
  // Adds a `background` box whose top left is `corner`, and fills `fraction` of it from the left.
  void add_progress_bar(Point corner, Point size, float fraction, Color background, Color color) {
    const float bottom = corner.y + size.y;
    add_box(corner, {corner.x + size.x, bottom}, background);
    if (fraction > 0)
      add_box(corner, {corner.x + size.x * std::min(fraction, 1.0f), bottom}, color);
  }
  void add_disc(Point center, float radius, Color color) {
    shapes.push_back({Shape::kDisc, color, center, center, radius});
  }
  // Adds a line with round caps.
  void add_line(Point from, Point to, float width, Color color) {
    shapes.push_back({Shape::kLine, color, from, to, width});
  }

  std::vector<Shape> shapes;
};

}  // namespace simyard
