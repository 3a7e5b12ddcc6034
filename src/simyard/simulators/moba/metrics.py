"""The MOBA's episode metrics, which moba/metrics.hpp computes for the first team."""

from simyard.metrics import Metric
from simyard.simulators.moba.metric_ranges import FRAMES_PER_STEP, FRAMES_TO_WIN_ON_LOSS

METRICS = {
    "kills": Metric("Kills", "heroes", "How often an opposing hero died."),
    "deaths": Metric("Deaths", "heroes", "How often an allied hero died."),
    "gold_ratio": Metric(
        "Gold ratio", "ratio", "The gold that the team earned, divided by the opposing team's."
    ),
    # 1v1 only.
    "frames": Metric(
        "Game length", "frames", f"The game's duration, at {FRAMES_PER_STEP} frames per step."
    ),
    "frames_to_win": Metric(
        "Time to win",
        "frames",
        f"The duration of a won game, or {FRAMES_TO_WIN_ON_LOSS:,} for any other game.",
    ),
    "gold": Metric("Gold earned", "gold", "The gold that the hero earned."),
    "opponent_gold": Metric("Opponent's gold", "gold", "The gold that the opposing hero earned."),
    "gold_ratio_*": Metric(
        "Gold ratio at * s",
        "ratio",
        "The gold ratio after * game seconds, or at the end of a shorter game.",
    ),
    # 5v5 only.
    "towers": Metric("Towers destroyed", "towers", "The number of opposing towers destroyed."),
    "towers_lost": Metric("Towers lost", "towers", "The number of allied towers destroyed."),
    "last_hits": Metric(
        "Last hits", "units", "The number of units other than heroes that allied heroes killed."
    ),
    "dropped": Metric(
        "Units not observed",
        "units",
        "The units omitted from full observation groups, summed over all steps and agents.",
    ),
}
