"""The columns of delivcoal's observations. delivcoal/obs_columns.hpp defines each."""

from simyard.simulators.exports import get_column_names, get_constant

EGO = get_column_names("delivcoal::EgoRow")
TASKS = get_column_names("delivcoal::TaskRow")

TIME_UNIT = get_constant("delivcoal::kTimeUnit")  # The divisor of ticks in observations.
LOAD_UNIT = get_constant("delivcoal::kLoadUnit")  # The divisor of payloads in observations.
SECTOR_COUNT = get_constant("delivcoal::kNumSectors")
RESUPPLY, IDLE = -2, -1  # The slot order is deliveries, sectors, resupply, idle.
