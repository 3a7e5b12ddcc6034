"""The ranges of the MOBA's episode metrics, which moba/duel.cpp and moba/match.cpp define."""

from simyard.simulators.exports import get_constant
from simyard.simulators.moba.game_data import load_tables
from simyard.statistics.metric_ranges import NON_NEGATIVE, MeasureRange

FRAMES_PER_STEP = get_constant("moba::kFramesPerStep")
FRAMES_TO_WIN_ON_LOSS = get_constant("moba::duel::kNoWinFrames")
TOWER_COUNT = get_constant("moba::match::kStructureCount") - 1  # Of one side in 5v5.


def get_measure_ranges(mode: str) -> dict[str, MeasureRange]:
    """Return the ranges for `mode`, in the form of `Simulator.get_measure_ranges`."""
    max_steps = load_tables(mode)["parameters"]["time_limit"]
    return {
        "length": MeasureRange(1, max_steps),
        "frames": MeasureRange(0, max_steps * FRAMES_PER_STEP),
        "frames_to_win": MeasureRange(0, FRAMES_TO_WIN_ON_LOSS),
        "towers*": MeasureRange(0, TOWER_COUNT, is_proportion=True),
        "*": NON_NEGATIVE,
    }
