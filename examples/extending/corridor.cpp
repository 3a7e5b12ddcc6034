// The agent moves along a corridor to a goal whose position it observes.
#include "core/batch.hpp"

namespace simyard {
namespace {

class Corridor {
 public:
  // Immutable data, shared by all envs of a batch.
  struct Config {
    explicit Config(const Settings& settings) : length(settings["length"].as_int()) {}

    Spec get_spec() const {
      return {.version = 1,
              .agents = 1,
              // The shape is [agents, values], followed by the lower and upper bounds.
              .obs = {{"places", Type::kFloat32, {1, 2}, 0, 1}},
              .heads = {{"move", 2}},
              .episode_metrics = {{"won", Type::kBool}}};
    }
    void draw(Drawing& drawing) const { drawing.add_box({-1, -1}, {1.0f * length, 1}, 0x0f172aff); }

    int length;
  };

  explicit Corridor(const Config& config) : config_(&config) {}

  void reset(Random random) {
    position_ = random.uniform_int(config_->length);
    goal_ = (position_ + 1 + random.uniform_int(config_->length - 1)) % config_->length;
    move_count_ = 0;
  }
  void reseed(Random) {}  // Steps are deterministic, so there is no RNG.

  StepResult step(Actions actions, std::span<float> reward) {
    position_ += actions.get(0) == 0 ? -1 : 1;
    reward[0] = position_ == goal_;
    if (position_ == goal_) return {EpisodeStatus::kTerminated};
    return {++move_count_ < config_->length ? EpisodeStatus::kNone : EpisodeStatus::kTruncated};
  }

  void write_observation(Row row) const {
    float* positions = row.get_field<float>(0);
    positions[0] = 1.0f * position_ / config_->length;
    positions[1] = 1.0f * goal_ / config_->length;
  }
  void write_action_masks(MaskBuffers buffers) const {
    bool* mask = buffers.masks.get_field<bool>(0);
    mask[0] = position_ > 0;
    mask[1] = position_ < config_->length - 1;
    *buffers.alive = *buffers.active = true;
  }
  void write_episode_metrics(Row row) const { *row.get_field<bool>(0) = position_ == goal_; }
  void draw(Drawing& drawing) const {
    drawing.add_disc({1.0f * goal_, 0}, 0.4f, 0xf87171ff);
    drawing.add_disc({1.0f * position_, 0}, 0.3f, 0x34d399ff);
  }

  void save(Writer& writer) const {
    for (const int value : {position_, goal_, move_count_}) writer.write(value);
  }
  void load(Reader& reader) {
    for (int* value : {&position_, &goal_, &move_count_}) {
      *value = reader.read_in_range(0, config_->length - 1, "a position or the move count");
    }
  }

 private:
  const Config* config_;
  int position_ = 0, goal_ = 0, move_count_ = 0;
};

const Registration<Corridor> kCorridor("corridor");

}  // namespace
}  // namespace simyard
