"""The ranges of a battle's episode metrics. battle/metrics.cpp defines the behavior metrics."""

from simyard.simulators.battle.options import BattleOptions
from simyard.simulators.battle.scenario import Scenario
from simyard.statistics.metric_ranges import NON_NEGATIVE, PROPORTION, UNBOUNDED, MeasureRange

PROPORTION_METRICS = (
    *("score", "tough_in_front", "focus", "focus_by_chance", "overkill", "hit_and_run"),
    *("blocked", "patient_health", "healing_to_*"),
)


def get_measure_ranges(scenario: Scenario) -> dict[str, MeasureRange]:
    """Return the ranges for `scenario`, in the form of `Simulator.get_measure_ranges`."""
    ally_count, enemy_count = scenario.map.team_sizes
    return dict.fromkeys(PROPORTION_METRICS, PROPORTION) | {
        "dead_allies": MeasureRange(0, ally_count, is_proportion=True),
        "dead_enemies": MeasureRange(0, enemy_count, is_proportion=True),
        "length": MeasureRange(1, scenario.map.limit),
        "survival": MeasureRange(0, scenario.map.limit),
        "return": UNBOUNDED if _has_negative_rewards(scenario.options) else NON_NEGATIVE,
        "*": NON_NEGATIVE,
    }


def _has_negative_rewards(options: BattleOptions) -> bool:
    """Return whether the team's reward for a step can be negative under `options`."""
    shaping = options.reward_approach, options.reward_health_gap, options.reward_death_penalty
    return (
        options.reward_form != "smac"
        or options.reward_sparse
        or not options.reward_only_positive
        or any(shaping)
        or min(options.reward_death_value, options.reward_win, options.reward_defeat) < 0
    )
