// Configuration of delivcoal. The rules are specified in docs/reference/allocation-rules.md.
#pragma once

#include "core/simulator.hpp"
#include "simulators/allocation/plane.hpp"
#include "simulators/delivcoal/sector_table.hpp"

namespace simyard::delivcoal {

using namespace allocation;

constexpr int kMaxAgents = 64, kMaxTasks = 128;

// An inclusive range of integers that is sampled uniformly.
struct IntRange {
  int low, high;

  int sample(Random& random) const {
    return low + static_cast<int>(random.uniform_int(high - low + 1));
  }
};

enum class Exploration { kRelative, kFixed, kNearest };
enum class Idling { kAllowed, kForbidden, kLimited };
enum class IdlePosition { kHere, kDepot, kCenter };
enum class Unloading { kInOrder, kProportional, kRedistributed };
enum class Trigger { kNever, kTick, kPeriod, kEvent, kUrgency };

// Determines when an agent may select again while its action is in progress. Each reconfiguration
// mode and gate override maps to one value of this struct.
struct Reconfiguration {
  Trigger trigger;  // The condition that forces the gate open.
  // Whether every tick counts as a decision opportunity, or only the end of an action.
  bool every_tick;
  bool learned;  // Whether the agent may also open the gate voluntarily.
  // Whether a voluntary opening uses the `gate` head instead of a change of slot.
  bool gate_head;
  bool soft;          // Whether `may_keep` is observed, for a policy with a soft gate.
  bool must_leave;    // Whether an opening masks the current slot.
  float cost;         // The reward penalty for a voluntary opening.
  int period;         // The interval of Trigger::kPeriod, in ticks.
  int urgent_within;  // The ticks before a deadline at which Trigger::kUrgency fires.
  int commitment;     // The ticks for which a new delivery keeps the gate closed.
};

struct Config {
  explicit Config(const Settings& settings);
  Spec get_spec() const;
  void draw(Drawing& drawing) const;

  // The slots of the `task` head are ordered: deliveries, sectors, resupply, idle.
  int get_resupply_slot() const { return num_tasks + kNumSectors; }
  int get_idle_slot() const { return get_resupply_slot() + 1; }
  int get_slot_count() const { return get_idle_slot() + 1; }
  bool is_delivery_slot(int slot) const { return slot >= 0 && slot < num_tasks; }
  bool is_exploration_slot(int slot) const {
    return slot >= num_tasks && slot < get_resupply_slot();
  }
  // Returns the latest possible deadline, which bounds the episode length in ticks.
  int get_horizon() const { return deadline.high + (second_wave > 0 ? wave_tick : 0); }

  int num_agents, num_tasks;
  Range speed, sensor;
  IntRange capacity, demand, deadline;
  Exploration exploration;
  float reach;  // The maximum distance of one Explore action.
  bool coverage, needless_explore, all_visible, delivery_only;
  Idling idling;
  int idle_limit;
  IdlePosition idle_position;
  int second_wave, wave_tick;  // The last `second_wave` tasks appear at `wave_tick`.
  float energy;                // The distance that each agent can travel. May be infinite.
  Unloading unloading;
  Reconfiguration reconfiguration;
  bool observe_reconfiguration;
  float time_cost, idle_penalty, served_reward, success_reward;
  float search_cost, sweep_reward;
  const SectorTable& sector_table;
};

}  // namespace simyard::delivcoal
