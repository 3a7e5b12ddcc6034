#include "simulators/snake/pose.hpp"

#include <algorithm>
#include <cstring>

namespace simyard::egocentric {

Pose compute_pose(const std::uint8_t* board, int rows, int columns) {
  const int cell_count = rows * columns;
  const auto find_cell = [&](Snake::Cell value) -> std::int64_t {
    const void* match = std::memchr(board, value, cell_count);
    return match ? static_cast<const std::uint8_t*>(match) - board : 0;
  };
  int free_cell_count = 0;
  constexpr int kBlockSize = 240;  // A block's count fits a byte, so its loop vectorizes well.
  for (int first_cell = 0; first_cell < cell_count; first_cell += kBlockSize) {
    std::uint8_t block_count = 0;
    const int end_cell = std::min(first_cell + kBlockSize, cell_count);
    for (int cell = first_cell; cell < end_cell; ++cell) block_count += is_free_cell(board[cell]);
    free_cell_count += block_count;
  }
  const std::int64_t head = find_cell(Snake::kHead), neck_to_head = head - find_cell(Snake::kNeck);
  const Snake::Direction heading = neck_to_head == -columns  ? Snake::kUp
                                   : neck_to_head == 1       ? Snake::kRight
                                   : neck_to_head == columns ? Snake::kDown
                                                             : Snake::kLeft;
  return {head, heading, find_cell(Snake::kFood), find_cell(Snake::kTail), free_cell_count};
}

WindowExtractor::WindowExtractor(int rows, int columns, int radius)
    : rows_(rows),
      columns_(columns),
      radius_(radius),
      side_(2 * radius + 1),
      unrotated_(get_cell_count()) {}

void WindowExtractor::extract(const std::uint8_t* layer, const Pose& pose,
                              std::uint8_t padding_value, std::uint8_t* output) {
  const int side = side_;
  const int head = static_cast<int>(std::clamp<std::int64_t>(pose.head, 0, rows_ * columns_ - 1));
  const int top = head / columns_ - radius_, left = head % columns_ - radius_;
  const int begin_column = std::max(left, 0), end_column = std::min(left + side, columns_);
  std::uint8_t* unrotated = unrotated_.data();
  std::memset(unrotated, padding_value, unrotated_.size());
  for (int y = std::max(top, 0); y < std::min(top + side, rows_); ++y) {
    std::memcpy(unrotated + (y - top) * side + begin_column - left,
                layer + y * columns_ + begin_column, end_column - begin_column);
  }
  const int direction_offsets[] = {-side, 1, side, -1};  // Up, right, down, left.
  const int forward_offset = direction_offsets[pose.heading & 3];
  const int right_offset = direction_offsets[(pose.heading + 1) & 3];
  const int corner_index = get_cell_count() / 2 + radius_ * (forward_offset - right_offset);
  for (int row = 0; row < side; ++row) {
    for (int column = 0; column < side; ++column) {
      *output++ = unrotated[corner_index - row * forward_offset + column * right_offset];
    }
  }
}

}  // namespace simyard::egocentric
