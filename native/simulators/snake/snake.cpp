#include "simulators/snake/snake.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/batch.hpp"
#include "core/entities.hpp"
#include "core/planes.hpp"

namespace simyard {
namespace {

constexpr int kRulesVersion = 1;
constexpr int kNumPlanes = Snake::kWall;
constexpr int kMaxOrderValue = 255;  // The head's value in the `order` observation.
constexpr int kScanChunkCells = 32;  // The number of cells that place_food scans per iteration.

constexpr Color kWallColor = 0x334155ff, kBackgroundColor = 0x0f172aff, kFoodColor = 0xf87171ff;
constexpr Color kBodyColor = 0x34d399ff, kHeadColor = 0xecfdf5ff;
SIMYARD_EXPORT_COLOR(Snake, kFoodColor);
SIMYARD_EXPORT_COLOR(Snake, kBodyColor);
SIMYARD_EXPORT_COLOR(Snake, kHeadColor);

}  // namespace

Snake::Config::Config(const Settings& settings)
    : width(settings["width"].as_int()),
      height(settings["height"].as_int()),
      use_planes_view(settings["view"].as_string() == "planes"),
      solid_tail(settings["tail"].as_string() == "solid"),
      body_order(settings["body_order"].as_bool()),
      diagnostics(settings["diagnostics"].as_bool()),
      starvation_timeout(settings["starvation_timeout"].as_int()),
      move_reward(settings["move_reward"].as_float()),
      food_reward(settings["food_reward"].as_float()),
      crash_reward(settings["crash_reward"].as_float()),
      win_reward(settings["win_reward"].as_float()),
      neighbor_offsets{-(width + 2), 1, width + 2, -1},
      empty_board((width + 2) * (height + 2), kWall) {
  for (int y = 0; y < height; ++y) std::fill_n(&empty_board[get_cell_index(0, y)], width, kEmpty);
}

Spec Snake::Config::get_spec() const {
  const Field board =
      use_planes_view ? Field{"board", Type::kUint8, {1, kNumPlanes, height + 2, width + 2}, 0, 1}
                      : Field{"board", Type::kUint8, {1, height + 2, width + 2}, 0, kWall};
  Spec spec{.version = kRulesVersion,
            .agents = 1,
            .obs = {board},
            .heads = {{"move", kNumDirections}},
            .episode_metrics = {{"won", Type::kBool}, {"score", Type::kInt32}}};
  if (body_order) {
    spec.obs.push_back({"order", Type::kUint8, {1, height + 2, width + 2}, 0, kMaxOrderValue});
  }
  if (!diagnostics) return spec;
  for (const char* name : {"hit_wall", "hit_body", "looped", "split"}) {
    spec.episode_metrics.push_back({name, Type::kBool});
  }
  return spec;
}

Snake::Snake(const Config& config)
    : config_(&config), cells_(config.empty_board), next_direction_(cells_.size()) {}

void Snake::reset(Random random) {
  random_ = random;
  steps_since_food_ = 0;
  collision_cell_ = kEmpty;
  reset_body(
      config_->get_cell_index(config_->width / 2 - (kInitialLength - 1), config_->height / 2));
  while (length_ < kInitialLength) advance_head(kRight);
  cells_[tail_] = kTail;
  place_food();
}

StepResult Snake::step(Actions actions, std::span<float> reward) {
  // The reverse action keeps the current heading. This is computed without a branch, because the
  // branch would be unpredictable.
  const int action = actions.get(0);
  const auto direction = static_cast<Direction>(action ^ (2 * ((action ^ heading_) == 2)));
  const std::uint8_t target_cell = cells_[head_ + config_->neighbor_offsets[direction]];

  if (target_cell == kFood) {
    advance_head(direction);
    steps_since_food_ = 0;
    const bool won = length_ == get_board_area();
    reward[0] = won ? config_->win_reward : config_->food_reward;
    if (won) return {EpisodeStatus::kTerminated};
    place_food();
    return {};
  }
  if (target_cell != kEmpty && (target_cell != kTail || config_->solid_tail)) {
    collision_cell_ = target_cell;
    reward[0] = config_->crash_reward;
    return {EpisodeStatus::kTerminated};
  }
  cells_[tail_] = kEmpty;
  tail_ = get_next_body_cell(tail_);
  --length_;
  advance_head(direction);
  cells_[tail_] = kTail;
  reward[0] = config_->move_reward;
  ++steps_since_food_;
  return {steps_since_food_ >= config_->starvation_timeout * length_ ? EpisodeStatus::kTruncated
                                                                     : EpisodeStatus::kNone};
}

void Snake::prefetch() const {
  // The hardware prefetcher loads the remainder.
  constexpr std::size_t kCacheLineBytes = 64, kMaxPrefetchBytes = 8 * kCacheLineBytes;
  for (std::size_t byte_offset = 0; byte_offset < std::min(cells_.size(), kMaxPrefetchBytes);
       byte_offset += kCacheLineBytes) {
    __builtin_prefetch(&cells_[byte_offset]);
  }
  __builtin_prefetch(&next_direction_[head_]);
  __builtin_prefetch(&next_direction_[tail_]);
}

// Clears the board and resets the snake to length 1 at `cell`.
void Snake::reset_body(int cell) {
  std::ranges::copy(config_->empty_board, cells_.begin());
  head_ = neck_ = tail_ = cell;
  length_ = 1;
}

// Advances the head by one cell in `direction`, leaving the tail in position.
void Snake::advance_head(Direction direction) {
  const int body = neck_, neck = head_, head = neck + config_->neighbor_offsets[direction];
  neck_ = neck;
  head_ = head;
  heading_ = direction;
  ++length_;
  next_direction_[neck] = direction;
  std::uint8_t* cells = cells_.data();
  cells[body] = kBody;
  cells[neck] = kNeck;
  cells[head] = kHead;
}

// Places the food on the n-th empty cell in row-major order, with n sampled uniformly.
void Snake::place_food() {
  int cells_to_skip = static_cast<int>(random_.uniform_int(get_board_area() - length_));
  const std::uint8_t* cells = cells_.data();
  int cell = 0;
  for (; cell + kScanChunkCells <= std::ssize(cells_); cell += kScanChunkCells) {
    std::uint8_t empty_count = 0;
    for (int i = 0; i < kScanChunkCells; ++i) empty_count += cells[cell + i] == kEmpty;
    if (empty_count > cells_to_skip) break;
    cells_to_skip -= empty_count;
  }
  while ((cells_to_skip -= cells[cell] == kEmpty) >= 0) ++cell;
  food_ = cell;
  cells_[food_] = kFood;
}

// Writes each body cell's rank from the tail, scaled to 1..kMaxOrderValue. Other cells are 0.
void Snake::write_body_order(std::uint8_t* order) const {
  std::fill_n(order, cells_.size(), 0);
  for (int cell = tail_, rank = 1; rank <= length_; cell = get_next_body_cell(cell), ++rank) {
    order[cell] = static_cast<std::uint8_t>((kMaxOrderValue * rank + length_ - 1) / length_);
  }
}

// Returns whether some empty cell is unreachable from the food, using a breadth-first search.
bool Snake::is_free_space_split() const {
  std::vector<std::uint8_t> cells = cells_;
  std::vector<int> reached{food_};
  for (std::size_t queue_index = 0; queue_index < reached.size(); ++queue_index) {
    for (const int offset : config_->neighbor_offsets) {
      const int cell = reached[queue_index] + offset;
      if (std::exchange(cells[cell], kWall) == kEmpty) reached.push_back(cell);
    }
  }
  return std::ssize(reached) < get_board_area() - length_;
}

void Snake::write_observation(Row row) const {
  if (config_->body_order) write_body_order(row.get_field<std::uint8_t>(1));
  std::uint8_t* board = row.get_field<std::uint8_t>(0);
  if (config_->use_planes_view)
    return write_planes(cells_.data(), cells_.size(), kNumPlanes, board);
  std::memcpy(board, cells_.data(), cells_.size());
}

void Snake::write_action_masks(MaskBuffers buffers) const {
  std::fill_n(buffers.masks.get_field<bool>(0), int{kNumDirections}, true);
  *buffers.alive = *buffers.active = true;
}

void Snake::write_episode_metrics(Row row) const {
  *row.get_field<bool>(0) = length_ == get_board_area();
  *row.get_field<std::int32_t>(1) = length_ - kInitialLength;
  if (!config_->diagnostics) return;
  *row.get_field<bool>(2) = collision_cell_ == kWall;
  *row.get_field<bool>(3) = collision_cell_ != kWall && collision_cell_ != kEmpty;
  *row.get_field<bool>(4) = steps_since_food_ >= config_->starvation_timeout * length_;
  *row.get_field<bool>(5) = collision_cell_ != kEmpty && is_free_space_split();
}

Point Snake::Config::get_cell_center(int cell) const {
  return {static_cast<float>(cell % (width + 2)) + 0.5f,
          static_cast<float>(cell / (width + 2)) + 0.5f};
}

void Snake::Config::draw(Drawing& drawing) const {
  drawing.add_box({0, 0}, {width + 2.0f, height + 2.0f}, kWallColor);
  drawing.add_box({1, 1}, {width + 1.0f, height + 1.0f}, kBackgroundColor);
}

void Snake::draw(Drawing& drawing) const {
  drawing.add_disc(config_->get_cell_center(food_), 0.35f, kFoodColor);
  // Draws one line per straight segment of the body.
  for (int start = tail_, end = tail_; end != head_; start = end) {
    while (end != head_ && next_direction_[end] == next_direction_[start])
      end = get_next_body_cell(end);
    drawing.add_line(config_->get_cell_center(start), config_->get_cell_center(end), 0.7f,
                     kBodyColor);
  }
  entities::add_entity(drawing, /*id=*/0, /*type_index=*/0, config_->get_cell_center(head_), 0.42f,
                       kHeadColor);
}

void Snake::save(Writer& writer) const {
  for (const int value : {config_->width, config_->height, length_, tail_}) writer.write(value);
  for (int cell = tail_; cell != head_; cell = get_next_body_cell(cell)) {
    writer.write(next_direction_[cell]);
  }
  writer.write(food_);
  writer.write(steps_since_food_);
  writer.write(random_);
}

void Snake::load(Reader& reader) {
  const int width = reader.read<int>(), height = reader.read<int>();
  if (width != config_->width || height != config_->height) {
    throw_error<SnapshotError>("the snapshot's board is ", width, " x ", height,
                               ", but this env's is ", config_->width, " x ", config_->height);
  }
  const auto read_empty_cell = [&](const char* description) {
    const int cell = reader.read_in_range(0, static_cast<int>(cells_.size()) - 1, description);
    Reader::require(cells_[cell] == kEmpty, description);
    return cell;
  };
  const int length =
      reader.read_in_range(kInitialLength, get_board_area() - 1, "the snake's length");
  reset_body(read_empty_cell("the tail"));
  while (length_ < length) {
    const Direction direction = reader.read_in_range(kUp, kLeft, "a turn of the body");
    Reader::require(cells_[head_ + config_->neighbor_offsets[direction]] == kEmpty,
                    "the body's path");
    advance_head(direction);
  }
  cells_[tail_] = kTail;
  food_ = read_empty_cell("the food");
  cells_[food_] = kFood;
  steps_since_food_ = reader.read_in_range(0, 1 << 30, "the count of moves without food");
  random_ = reader.read<Random>();
}

const Registration<Snake> kSnake("snake");

}  // namespace simyard
