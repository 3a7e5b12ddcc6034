// Snake on a walled board. The rules are specified in docs/simulators/snake.md.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/exports.hpp"
#include "core/simulator.hpp"

namespace simyard {

class Snake {
 public:
  // The values of the `cells` view. Plane i of the `planes` view marks the value i + 1.
  SIMYARD_EXPORT_ENUM(Snake, Cell, std::uint8_t, kEmpty, kHead, kNeck, kBody, kTail, kFood, kWall);
  enum Direction : std::uint8_t { kUp, kRight, kDown, kLeft, kNumDirections };

  struct Config {
    explicit Config(const Settings& settings);
    Spec get_spec() const;
    void draw(Drawing& drawing) const;

    // Cell indices are row-major and include the surrounding wall.
    int get_cell_index(int x, int y) const { return (y + 1) * (width + 2) + x + 1; }
    Point get_cell_center(int cell) const;

    int width, height;
    bool use_planes_view, solid_tail, body_order, diagnostics;
    // The episode is truncated after this many steps without food per cell of body length.
    int starvation_timeout;
    float move_reward, food_reward, crash_reward, win_reward;
    // The index offset from a cell to its neighbor in each direction.
    std::array<int, kNumDirections> neighbor_offsets;
    std::vector<std::uint8_t> empty_board;
  };

  explicit Snake(const Config& config);

  void reset(Random random);
  void reseed(Random random) { random_ = random; }
  StepResult step(Actions actions, std::span<float> reward);
  // Always inlined, because GCC eliminates a call to a function that only prefetches.
  [[gnu::always_inline]] inline void prefetch() const;

  void write_observation(Row row) const;
  void write_action_masks(MaskBuffers buffers) const;
  void write_episode_metrics(Row row) const;
  void draw(Drawing& drawing) const;

  void save(Writer& writer) const;
  void load(Reader& reader);

 private:
  static constexpr int kInitialLength = 3;
  SIMYARD_EXPORT_CONSTANT(Snake, kInitialLength);

  int get_board_area() const { return config_->width * config_->height; }
  // Returns the cell of the snake that follows `cell` toward the head.
  int get_next_body_cell(int cell) const {
    return cell + config_->neighbor_offsets[next_direction_[cell]];
  }
  void reset_body(int cell);
  void advance_head(Direction direction);
  void place_food();
  void write_body_order(std::uint8_t* order) const;
  bool is_free_space_split() const;

  const Config* config_;
  std::vector<std::uint8_t> cells_;
  // For each cell of the snake, the direction of the next cell toward the head.
  std::vector<Direction> next_direction_;
  Random random_;
  int head_ = 0, neck_ = 0, tail_ = 0, food_ = 0;
  int length_ = 0;
  int steps_since_food_ = 0;
  Direction heading_ = kRight;
  std::uint8_t collision_cell_ = kEmpty;  // The Cell value that the head collided with, or kEmpty.
};

}  // namespace simyard
