// The episode metrics of both modes, from the perspective of side 0.
#pragma once

#include <string>
#include <vector>

#include "simulators/moba/duel_context.hpp"
#include "simulators/moba/match_state.hpp"

namespace simyard::moba::duel {

// The value of the metric `frames_to_win` for an episode that was not won.
constexpr int kNoWinFrames = 20'000;
SIMYARD_EXPORT_CONSTANT(moba::duel, kNoWinFrames);
constexpr std::array<int, 5> kGoldRatioSeconds{25, 50, 75, 100, 150};

// The gold ratio at each of kGoldRatioSeconds, or 0 until it is recorded.
using GoldRatios = std::array<float, kGoldRatioSeconds.size()>;

inline float compute_gold_ratio(const DuelState& game) {
  return static_cast<float>(game.heroes[0].gold) / std::max(1, game.heroes[1].gold);
}

// Records the gold ratio if the current step is at one of kGoldRatioSeconds.
inline void record_gold_ratio(const DuelState& game, GoldRatios& gold_ratios) {
  for (std::size_t index = 0; index < kGoldRatioSeconds.size(); ++index) {
    if (game.step_count == 2 * kGoldRatioSeconds[index])
      gold_ratios[index] = compute_gold_ratio(game);
  }
}

inline std::vector<Field> make_metric_fields() {
  std::vector<Field> fields;
  for (const char* name : {"won", "lost"}) fields.push_back({name, Type::kBool});
  for (const char* name : {"frames", "frames_to_win", "kills", "deaths", "gold", "opponent_gold"}) {
    fields.push_back({name, Type::kInt32});
  }
  fields.push_back({"gold_ratio", Type::kFloat32});
  for (const int seconds : kGoldRatioSeconds) {
    fields.push_back({"gold_ratio_" + std::to_string(seconds), Type::kFloat32});
  }
  return fields;
}

inline void write_metrics(const DuelState& game, const GoldRatios& gold_ratios, Row row) {
  const Hero &agent_hero = game.heroes[0], &opponent_hero = game.heroes[1];
  const int frames = game.step_count * kFramesPerStep;
  std::size_t field_index = 0;
  for (const int side : {0, 1}) *row.get_field<bool>(field_index++) = game.has_won(side);
  for (const int count :
       {frames, game.has_won(0) ? frames : kNoWinFrames, int{opponent_hero.deaths},
        int{agent_hero.deaths}, agent_hero.gold, opponent_hero.gold}) {
    *row.get_field<std::int32_t>(field_index++) = count;
  }
  *row.get_field<float>(field_index++) = compute_gold_ratio(game);
  for (const float ratio : gold_ratios) {
    *row.get_field<float>(field_index++) = ratio ? ratio : compute_gold_ratio(game);
  }
}

}  // namespace simyard::moba::duel

namespace simyard::moba::match {

inline std::vector<Field> make_metric_fields() {
  std::vector<Field> fields;
  for (const char* name : {"won", "lost"}) fields.push_back({name, Type::kBool});
  for (const char* name : {"kills", "deaths", "towers", "towers_lost", "last_hits", "dropped"}) {
    fields.push_back({name, Type::kInt32});
  }
  fields.push_back({"gold_ratio", Type::kFloat32});
  return fields;
}

// `dropped_count` is the number of units that had no observation slot during the episode.
inline void write_metrics(const MatchState& game, int dropped_count, Row row) {
  std::array<int, 2> deaths{}, towers_lost{}, gold{};
  int last_hits = 0;
  for (const int side : {0, 1}) {
    for (const int id : game.get_team(side)) {
      deaths[side] += game.get_hero(id).deaths;
      gold[side] += game.get_hero(id).gold;
      last_hits += side == 0 ? game.get_hero(id).last_hits : 0;
    }
    const UnitSet towers = game.get_living(side) & Mode::make_slot_mask(kTeamSize, Mode::kBaseSlot);
    towers_lost[side] = kStructureCount - 1 - towers.count();
  }
  std::size_t field_index = 0;
  for (const int side : {0, 1}) *row.get_field<bool>(field_index++) = game.has_won(side);
  for (const int count :
       {deaths[1], deaths[0], towers_lost[1], towers_lost[0], last_hits, dropped_count}) {
    *row.get_field<std::int32_t>(field_index++) = count;
  }
  *row.get_field<float>(field_index) = static_cast<float>(gold[0]) / std::max(1, gold[1]);
}

}  // namespace simyard::moba::match
