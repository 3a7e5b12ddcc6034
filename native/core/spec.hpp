// The names, types and shapes of everything that a simulator reads and writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

namespace simyard {

enum class Type { kBool, kUint8, kInt32, kInt64, kFloat32, kFloat64 };

// One named array. `shape` excludes the env axis; if `per_agent`, it starts with the agent axis.
struct Field {
  std::string name;
  Type type;
  std::vector<int> shape = {};
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  bool per_agent = true;

  std::size_t get_value_count() const;
  std::size_t get_row_bytes() const;
};

// A discrete action head: every agent selects a value in [0, choices) at every step.
struct Head {
  std::string name;
  int choices;
};

struct Spec {
  int version;  // Incremented whenever the dynamics change.
  int agents;
  std::vector<Field> obs;
  std::vector<Head> heads;
  std::vector<Field> episode_metrics;  // Besides return and length.
};

// The arrays of a step, in the order that the bindings and the wire format use.
struct Layout {
  // The fields after the observations and the masks. Add `status` to get an index into `step`.
  enum Status { kReward, kAlive, kActive, kElapsed, kTerminated, kTruncated };
  // The fields after the final observations. Add `masks` to get an index into `final_step`.
  enum Summary { kReturn, kLength, kEpisodeMetrics };

  explicit Layout(const Spec& spec);

  std::vector<Field> get_fields() const;  // `step`, followed by `final_step`.

  std::vector<Field> step;        // One row per env.
  std::vector<Field> final_step;  // One row per ended episode.
  std::size_t masks;              // The first mask's index, which equals the observation count.
  std::size_t status;             // The reward's index in `step`.
  std::size_t final_masks;        // The first final mask's index in `final_step`.
  std::size_t final_alive;        // Its index in `final_step`; final_active follows it.
};

}  // namespace simyard
