// Estimates when the available agents could cover a task's needs, if each traveled there as soon as
// it became free.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "simulators/capcoal/config.hpp"

namespace simyard::capcoal {

// The number of tasks that are estimated together, in loops that the compiler vectorizes.
constexpr int kNumLanes = 8;
using Lanes = std::array<float, kNumLanes>;

// These take their arguments by value, because the references of std::min and std::max would
// compile to branches.
inline float select_min(float first, float second) { return first < second ? first : second; }
inline float select_max(float first, float second) { return first > second ? first : second; }

void for_each_lane(auto function) {
// Unrolling before vectorization would leave eight scalar operations.
#pragma GCC unroll 1
  for (int lane = 0; lane < kNumLanes; ++lane) function(lane);
}

// `SkillCount` is int or a std::integral_constant.
template <class SkillCount>
class ArrivalEstimator {
 public:
  // The estimate, in time units, for needs that the agents cannot cover.
  static constexpr float kUncoverableTime = 3;

  // The position and unmet needs of one task per lane.
  struct Query {
    Lanes x, y;
    std::array<Lanes, kMaxSkills> unmet_needs;
  };

  // The earliest time at which each lane's unmet needs could be covered.
  struct Estimate {
    Lanes with_extra{}, without_extra{};
  };

  explicit ArrivalEstimator(SkillCount num_skills) : num_skills_(num_skills) {}

  // Registers an available agent. Agents with equal `position`, `free_in` and `pace` are merged
  // into one group, because estimation is quadratic in the number of groups.
  void add_agent(Point position, float free_in, float pace, const SkillAmounts& skills) {
    for (int index = 0; index < group_count_; ++index) {
      AgentGroup& group = groups_[index];
      if (group.free_in == free_in && is_same_position(group.position, position) &&
          group.pace == pace) {
        for (int skill = 0; skill < num_skills_; ++skill) group.skills[skill] += skills[skill];
        return;
      }
    }
    groups_[group_count_++] = {position, free_in, pace, skills};
  }

  // Estimates when the needs in `query` could be covered, both with and without `extra_skills`
  // supplied by an agent that is not registered.
  Estimate estimate_coverage_time(const Query& query, const SkillAmounts& extra_skills) const {
    std::array<Lanes, kMaxAgents> arrival_times;
    for (int index = 0; index < group_count_; ++index) {
      const AgentGroup& group = groups_[index];
      for_each_lane([&](int lane) {
        const float distance = compute_distance(group.position, {query.x[lane], query.y[lane]});
        arrival_times[index][lane] = group.free_in + distance * group.pace;
      });
    }
    Estimate estimate;
    for (int skill = 0; skill < num_skills_; ++skill) {
      const Lanes unmet_amount = query.unmet_needs[skill];
      const float extra_amount = extra_skills[skill];
      Lanes with_extra, without_extra;
      for_each_lane([&](int lane) {
        with_extra[lane] = unmet_amount[lane] > extra_amount ? kUncoverableTime : 0;
        without_extra[lane] = unmet_amount[lane] > 0 ? kUncoverableTime : 0;
      });
      for (int last_group = 0; last_group < group_count_; ++last_group) {
        const Lanes last_arrival = arrival_times[last_group];
        Lanes arrived_amount{};
        for (int index = 0; index < group_count_; ++index) {
          const float amount = groups_[index].skills[skill];
          for_each_lane([&](int lane) {
            arrived_amount[lane] += arrival_times[index][lane] <= last_arrival[lane] ? amount : 0;
          });
        }
        for_each_lane([&](int lane) {
          const float time = last_arrival[lane];
          const float remaining_need = unmet_amount[lane] - arrived_amount[lane];
          with_extra[lane] = select_min(with_extra[lane],
                                        remaining_need <= extra_amount ? time : kUncoverableTime);
          without_extra[lane] =
              select_min(without_extra[lane], remaining_need <= 0 ? time : kUncoverableTime);
        });
      }
      for_each_lane([&](int lane) {
        estimate.with_extra[lane] = select_max(estimate.with_extra[lane], with_extra[lane]);
        estimate.without_extra[lane] =
            select_max(estimate.without_extra[lane], without_extra[lane]);
      });
    }
    return estimate;
  }

 private:
  struct AgentGroup {
    Point position;
    float free_in, pace;
    SkillAmounts skills;
  };

  SkillCount num_skills_;
  int group_count_ = 0;
  std::array<AgentGroup, kMaxAgents> groups_;
};

}  // namespace simyard::capcoal
