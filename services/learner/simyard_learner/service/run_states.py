"""The state machine of a run in the learner's queue."""

from collections.abc import Mapping
from enum import StrEnum, auto


class RunState(StrEnum):
    """The state of a run. The values are stored in the queue file."""

    QUEUED = auto()  # It waits for cores, memory or a GPU.
    STARTING = auto()  # Its process is opening the envs and loading the checkpoint.
    TRAINING = auto()  # It is training, or waiting for its last scores.
    WAITING = auto()  # A service or the store is unreachable, and the start is being retried.
    STOPPING = auto()  # A stop was requested, and its process is saving a checkpoint.
    FINISHED = auto()
    STOPPED = auto()
    FAILED = auto()


class RunEvent(StrEnum):
    """What changes the state of a run."""

    ALLOCATE = auto()  # The scheduler reserved resources for it.
    READY = auto()  # Its process completed the setup.
    OUTAGE = auto()  # Its process exited because a service or the store is unreachable.
    CRASH = auto()  # Its process exited without a result.
    STOP = auto()  # A client requested a stop.
    SUSPEND = auto()  # It released its resources early, after a stop, a signal or a shutdown.
    FINISH = auto()  # It used its whole budget.
    FAIL = auto()  # It raised an error that a retry cannot fix.


TRANSITIONS: Mapping[RunState, Mapping[RunEvent, RunState]] = {
    RunState.QUEUED: {
        RunEvent.ALLOCATE: RunState.STARTING,
        RunEvent.STOP: RunState.STOPPED,
    },
    RunState.STARTING: {
        RunEvent.READY: RunState.TRAINING,
        RunEvent.OUTAGE: RunState.WAITING,
        RunEvent.CRASH: RunState.STARTING,
        RunEvent.STOP: RunState.STOPPING,
        RunEvent.SUSPEND: RunState.QUEUED,
        RunEvent.FAIL: RunState.FAILED,
    },
    RunState.TRAINING: {
        RunEvent.OUTAGE: RunState.WAITING,
        RunEvent.CRASH: RunState.STARTING,
        RunEvent.STOP: RunState.STOPPING,
        RunEvent.SUSPEND: RunState.QUEUED,
        RunEvent.FINISH: RunState.FINISHED,
        RunEvent.FAIL: RunState.FAILED,
    },
    RunState.WAITING: {
        RunEvent.READY: RunState.TRAINING,
        RunEvent.OUTAGE: RunState.WAITING,
        RunEvent.CRASH: RunState.STARTING,
        RunEvent.STOP: RunState.STOPPING,
        RunEvent.SUSPEND: RunState.QUEUED,
        RunEvent.FAIL: RunState.FAILED,
    },
    RunState.STOPPING: {
        RunEvent.READY: RunState.STOPPING,
        RunEvent.OUTAGE: RunState.STOPPING,
        RunEvent.CRASH: RunState.STOPPING,
        RunEvent.STOP: RunState.STOPPING,
        RunEvent.SUSPEND: RunState.STOPPED,
        RunEvent.FINISH: RunState.FINISHED,
        RunEvent.FAIL: RunState.FAILED,
    },
    RunState.FINISHED: {},
    RunState.STOPPED: {},
    RunState.FAILED: {},
}

FINAL_STATES = frozenset(state for state, events in TRANSITIONS.items() if not events)
# A run in one of these states has resources reserved.
ACTIVE_STATES = frozenset(RunState) - FINAL_STATES - {RunState.QUEUED}


def get_next_state(state: RunState, event: RunEvent) -> RunState:
    """Return the state after `event`. Raises ValueError if `event` is illegal in `state`."""
    if event not in TRANSITIONS[state]:
        legal_events = ", ".join(TRANSITIONS[state]) or "none"
        raise ValueError(f"event {event} is illegal in state {state}; legal events: {legal_events}")
    return TRANSITIONS[state][event]
