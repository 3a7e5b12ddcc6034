// Search and coalition delivery: agents explore a map to find tasks, and must assemble at each task
// with enough payload before its deadline.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "simulators/allocation/tables.hpp"
#include "simulators/delivcoal/config.hpp"
#include "simulators/delivcoal/metric_counters.hpp"
#include "simulators/delivcoal/state.hpp"

namespace simyard::delivcoal {

// Smaller payload differences are treated as rounding error.
constexpr float kPayloadEpsilon = 1e-3f;

// A step simulates ticks until at least one agent is active, meaning that its gate is not closed.
// tick.hpp implements the dynamics, and actions.hpp implements the gates and action masks.
class Delivcoal {
 public:
  using Config = delivcoal::Config;

  explicit Delivcoal(const Config& config);

  void reset(Random random);
  void reseed(Random) {}  // An episode is deterministic after reset.
  StepResult step(Actions actions, std::span<float> reward);

  void write_observation(Row row) const;
  void write_action_masks(MaskBuffers buffers) const;
  void write_episode_metrics(Row row) const;
  void draw(Drawing& drawing) const;

  void save(Writer& writer) const;
  void load(Reader& reader);

 private:
  friend class ObservationWriter;

  template <class Self>
  static void serialize_fields(Self& self, auto archive);

  // Returns whether `agent` has exhausted its energy.
  bool is_out_of_energy(const Agent& agent) const {
    return agent.distance_traveled >= config_->energy;
  }
  int count_tasks(Stage stage) const {
    return static_cast<int>(std::ranges::count(tasks_, stage, &Task::stage));
  }
  // Returns, for each task, the total load of the agents that are assigned to it.
  PayloadPerTask compute_committed_payload() const;

  // Defined in reward.hpp.
  float compute_team_reward() const;
  float compute_reward_per_area() const;

  // Defined in tick.hpp.
  void simulate_tick(std::span<float> reward);
  void accumulate_counters(std::span<float> reward);
  void move_agent(Agent& agent);
  void sense_cells(Agent& agent);
  void update_task_visibility(Task& task);
  void try_serve_task(int task);
  void unload_payload(int task, float total_load, float total_capacity);
  void end_task(int task, Stage stage);
  void end_action_if_done(Agent& agent);

  // Defined in actions.hpp.
  bool update_gates();
  bool is_triggered(const Agent& agent, bool urgent) const;
  std::optional<int> find_min_ticks_to_deadline() const;
  void apply_action(int agent, Actions actions, float& reward);
  void write_action_mask(const Agent& agent, bool* mask) const;
  std::optional<Point> compute_sector_goal(const Agent& agent, int sector) const;
  Point compute_goal(const Agent& agent, int slot) const;

  const Config* config_;
  std::vector<Agent> agents_;
  std::vector<Task> tasks_;
  Point depot_{};
  CellSet searched_cells_;
  int current_tick_ = 0;
  std::uint8_t events_ = 0;  // The EventFlags of the last tick.
  MetricCounters counters_{};
};

}  // namespace simyard::delivcoal
