"""The columns of capcoal's observations. capcoal/obs_columns.hpp defines each."""

from simyard.simulators.exports import get_column_names

EGO = get_column_names("capcoal::EgoRow")
TASKS = get_column_names("capcoal::TaskRow")
