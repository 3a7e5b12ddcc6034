"""The corridor's options. The rules are in native/simulators/corridor."""

from pydantic import Field

from simyard.simulators.base import SIMULATORS, EnvOptions, Simulator


class CorridorOptions(EnvOptions):
    length: int = Field(12, ge=2, le=1000)
    """Cells from end to end, and moves in an episode."""


SIMULATORS.add_entry("corridor", Simulator("Walk along a corridor to the goal.", CorridorOptions))
