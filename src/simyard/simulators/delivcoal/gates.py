"""The modes and overrides that determine when an agent may interrupt its current action."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

Mode = Literal[
    "legacy", "always", "periodic", "event", "urgency", "learned", "switch", "hierarchical"
]
Override = Literal["event_or_learned", "event", "force_open", "force_closed"]
Trigger = Literal["never", "tick", "period", "event", "urgency"]


class Gate(NamedTuple):
    """The configuration of a reconfiguration gate. The field names are C++ settings keys."""

    trigger: Trigger = "never"  # The rule that opens the gate.
    learned: bool = False  # Whether the agent may also open it voluntarily.
    head: bool = False  # Whether it does so with a separate action head, `gate`.
    soft: bool = False  # Whether the policy mixes keeping and switching in a single head.
    must_leave: bool = False  # Whether opening the gate masks the current slot.
    costs: bool = False  # Whether a voluntary opening is penalized.
    every_tick: bool = True  # If False, agents decide only when an action ends.


MODES: Mapping[Mode, Gate] = {
    "legacy": Gate(every_tick=False),
    "always": Gate("tick"),
    "periodic": Gate("period"),
    "event": Gate("event"),
    "urgency": Gate("urgency"),
    "learned": Gate(learned=True, soft=True),
    "switch": Gate(learned=True, head=True, must_leave=True),
    "hierarchical": Gate(learned=True, head=True, costs=True),
}
# An override changes what opens the gate, but not the observation or action layout.
OVERRIDES: Mapping[Override, tuple[Trigger, bool]] = {
    "event_or_learned": ("event", True),
    "event": ("event", False),
    "force_open": ("tick", False),
    "force_closed": ("never", False),
}


def resolve_gate(mode: Mode, override: Override | None) -> Gate:
    """Return the gate of `mode`, with `override` applied if it is not None."""
    if override is None:
        return MODES[mode]
    trigger, learned = OVERRIDES[override]
    return MODES[mode]._replace(trigger=trigger, learned=learned)
