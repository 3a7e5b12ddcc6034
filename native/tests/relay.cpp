// A test simulator with features that Snake lacks: several agents and heads, wide masks, deaths and
// variable step durations.
#include "core/batch.hpp"

namespace simyard {
namespace {

constexpr int kRunners = 3;
constexpr int kChoices[] = {3, 130};  // The second mask spans three 64-bit words.

class Relay {
 public:
  struct Config {
    explicit Config(const Settings&) {}
    Spec get_spec() const {
      return {.version = 1,
              .agents = kRunners,
              .obs = {{"fuel", Type::kInt32, {kRunners}}},
              .heads = {{"pace", kChoices[0]}, {"lane", kChoices[1]}},
              .episode_metrics = {{"fuel", Type::kInt32}}};
    }
    void draw(Drawing& drawing) const { drawing.add_box({0, 0}, {1, 1}, 0); }
  };

  explicit Relay(const Config&) {}

  void reset(Random random) {
    for (int& fuel : fuel_) fuel = 1 + random.uniform_int(kMaxFuel);
  }
  void reseed(Random) {}

  StepResult step(Actions actions, std::span<float> reward) {
    for (int runner = 0; runner < kRunners; ++runner) {
      for (int head = 0; head < 2; ++head) {
        if (!is_legal(runner, actions.get(runner, head)))
          throw std::logic_error("step received a masked action");
      }
      reward[runner] = static_cast<float>(actions.get(runner, 1));
      fuel_[runner] = std::max(0, fuel_[runner] - 1 - actions.get(runner, 0));
    }
    return {get_total_fuel() ? EpisodeStatus::kNone : EpisodeStatus::kTerminated,
            0.5f * get_total_fuel()};
  }

  void write_observation(Row row) const {
    std::ranges::copy(fuel_, row.get_field<std::int32_t>(0));
  }
  void write_action_masks(MaskBuffers buffers) const {
    for (int runner = 0; runner < kRunners; ++runner) {
      buffers.alive[runner] = fuel_[runner] > 0;
      buffers.active[runner] = fuel_[runner] % 2 == 1;
      for (int head = 0; head < 2; ++head) {
        bool* mask = buffers.masks.get_field<bool>(head) + runner * kChoices[head];
        for (int choice = 0; choice < kChoices[head]; ++choice)
          mask[choice] = is_legal(runner, choice);
      }
    }
  }
  void write_episode_metrics(Row row) const { *row.get_field<std::int32_t>(0) = get_total_fuel(); }
  void draw(Drawing& drawing) const {
    drawing.add_disc({0, 0}, static_cast<float>(get_total_fuel()), 0);
  }

  void save(Writer& writer) const { writer.write(fuel_); }
  void load(Reader& reader) {
    for (int& fuel : fuel_) fuel = reader.read_in_range(0, kMaxFuel, "the fuel");
  }

 private:
  static constexpr int kMaxFuel = 20;

  bool is_legal(int runner, int choice) const {
    return fuel_[runner] ? (choice + fuel_[runner]) % 3 != 0 : choice == 0;
  }
  int get_total_fuel() const { return fuel_[0] + fuel_[1] + fuel_[2]; }

  int fuel_[kRunners] = {};
};

const Registration<Relay> kRelay("relay");

}  // namespace
}  // namespace simyard
