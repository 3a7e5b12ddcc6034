"""The ranges of delivcoal's metrics, which native/simulators/delivcoal/metrics.cpp defines."""

from simyard.simulators.delivcoal.options import DelivcoalOptions
from simyard.statistics.metric_ranges import NON_NEGATIVE, PROPORTION, MeasureRange

PROPORTION_METRICS = ("discovery", "completion", "*_idle", "*_rate")
TIME_METRICS = ("makespan", "*_time", "*_time_p90")


def get_measure_ranges(options: DelivcoalOptions) -> dict[str, MeasureRange]:
    """Return the ranges under `options`, in the form of `Simulator.get_measure_ranges`."""
    horizon = options.deadline[1] + (options.wave_tick if options.second_wave else 0)
    return {
        **dict.fromkeys(PROPORTION_METRICS, PROPORTION),
        **dict.fromkeys(TIME_METRICS, MeasureRange(0, horizon)),
        "length": MeasureRange(1, horizon),
        "*": NON_NEGATIVE,
    }
