#include "simulators/snake/features.hpp"

#include <algorithm>

#include "core/exports.hpp"
#include "simulators/snake/snake.hpp"

namespace simyard::egocentric {

SIMYARD_EXPORT_CONSTANT(egocentric, kOffsetEmbeddingCount);

namespace {

// The unit vector of each heading. That of the next heading points to the snake's right.
constexpr int kHeadingX[] = {0, 1, 0, -1, 0}, kHeadingY[] = {-1, 0, 1, 0, -1};
constexpr double kFreeSpaceScale = 2;

int bucketize_distance(int distance, int radius) {
  return std::clamp(distance, -radius, radius) + radius;
}

// Writes the three indices of the offset (dx, dy), among the embeddings from `first_index` on.
void write_offset_indices(int dx, int dy, int heading, int first_index, std::int32_t* indices) {
  const int forward = dx * kHeadingX[heading] + dy * kHeadingY[heading];
  const int rightward = dx * kHeadingX[heading + 1] + dy * kHeadingY[heading + 1];
  const int first_axis_index = first_index + kCellBucketCount * kCellBucketCount;
  indices[0] = first_index + bucketize_distance(rightward, kCellRadius) * kCellBucketCount +
               bucketize_distance(forward, kCellRadius);
  indices[1] = first_axis_index + bucketize_distance(rightward, kAxisRadius);
  indices[2] = first_axis_index + kAxisBucketCount + bucketize_distance(forward, kAxisRadius);
}

}  // namespace

FeatureWriter::FeatureWriter(int rows, int columns, int radius, bool uses_position)
    : rows_(rows),
      columns_(columns),
      radius_(radius),
      side_(2 * radius + 1),
      uses_position_(uses_position),
      column_offsets_(side_) {}

void FeatureWriter::write_features(const std::uint8_t* board, const FeatureRow& output) {
  const Pose pose = compute_pose(board, rows_, columns_);
  const int heading = static_cast<int>(pose.heading), head_index = static_cast<int>(pose.head);
  const Cell head = locate_cell(head_index), food = locate_cell(pose.food),
             tail = locate_cell(pose.tail);
  write_window(board, head, heading, output.window);
  std::int32_t* indices = output.embedding_indices;
  write_offset_indices(food.x - head.x, food.y - head.y, heading, 0, indices);
  write_offset_indices(tail.x - head.x, tail.y - head.y, heading, kOffsetEmbeddingCount / 2,
                       indices + kOffsetIndexCount / 2);
  for (int move = 0; move < kMoveCount; ++move)
    output.turns[move] = (move - heading + kMoveCount) % kMoveCount;
  if (!uses_position_) return;

  const int parity_index = rows_ * columns_ + head.y % 2 * 2 + head.x % 2;
  indices[kOffsetIndexCount] = kOffsetEmbeddingCount + head_index * kMoveCount + heading;
  indices[kOffsetIndexCount + 1] = kOffsetEmbeddingCount + parity_index * kMoveCount + heading;
  const double area = (rows_ - 2) * (columns_ - 2);
  *output.free_space = static_cast<float>((2 * pose.free_cell_count / area - 1) * kFreeSpaceScale);
  *output.head = head_index;
}

void FeatureWriter::write_window(const std::uint8_t* board, Cell head, int heading,
                                 std::uint8_t* window) {
  // Returns the contribution to a board index of the axis along `direction`, at `distance` from
  // the head. Clamping maps a cell outside the board to a wall.
  const auto make_axis = [&](int direction) {
    const bool is_horizontal = kHeadingX[direction] != 0;
    const int origin = is_horizontal ? head.x : head.y, stride = is_horizontal ? 1 : columns_;
    const int last = (is_horizontal ? columns_ : rows_) - 1;
    const int sign = kHeadingX[direction] + kHeadingY[direction];
    return [=](int distance) {
      return std::min(std::max(origin + sign * distance, 0), last) * stride;
    };
  };
  const auto get_forward_offset = make_axis(heading), get_right_offset = make_axis(heading + 1);
  // Local copies, since a store through `window` may alias any member.
  const int side = side_, radius = radius_;
  const bool marks_free_cells = uses_position_;
  int* column_offsets = column_offsets_.data();
  for (int column = 0; column < side; ++column)
    column_offsets[column] = get_right_offset(column - radius);
  for (int row = 0; row < side; ++row) {
    const std::uint8_t* source = board + get_forward_offset(radius - row);
    std::uint8_t* target = window + row * side;
#pragma GCC unroll 4
    for (int column = 0; column < side; ++column) target[column] = source[column_offsets[column]];
  }
  for (int cell = 0; cell < side * side; ++cell)
    window[cell] = is_free_cell(window[cell]) == marks_free_cells;
}

}  // namespace simyard::egocentric
