"""Builds the RunStatus message of a run, from its queue entry or from the run store."""

from simyard.runs import Run
from simyard.v1 import learner_pb2 as pb
from simyard_learner.config.run_config import read_stored_recipe
from simyard_learner.service.run_process import RunReport
from simyard_learner.service.run_queue_store import QueuedRun
from simyard_learner.service.run_states import ACTIVE_STATES, RunState

_PROTO_STATES = dict.fromkeys(ACTIVE_STATES, pb.RUN_STATE_RUNNING) | {
    RunState.QUEUED: pb.RUN_STATE_QUEUED,
    RunState.FINISHED: pb.RUN_STATE_FINISHED,
    RunState.STOPPED: pb.RUN_STATE_STOPPED,
    RunState.FAILED: pb.RUN_STATE_FAILED,
}


def build_entry_status(name: str, entry: QueuedRun, report: RunReport | None) -> pb.RunStatus:
    """Return the status that `entry` records, with the latest metrics of `report`."""
    return pb.RunStatus(
        run=name,
        state=_PROTO_STATES[entry.state],
        progress=entry.progress,
        latest=report.latest_metrics if report else {},
        error=entry.error,
    )


def read_stored_status(name: str, run: Run, entry: QueuedRun | None) -> pb.RunStatus:
    """Return the status of a run that is neither queued nor active. `entry` supplies its error."""
    latest = run.read_latest_row()
    recipe = read_stored_recipe(run)
    progress = recipe.compute_progress(latest.get("steps", 0), latest.get("seconds", 0))
    error = ""
    # A recorded error is obsolete if the run has progressed since then.
    if entry and (progress <= entry.progress or not entry.has_directory):
        error = entry.error
    if error:
        state = pb.RUN_STATE_FAILED
    elif progress >= 1:
        state = pb.RUN_STATE_FINISHED
    else:
        state = pb.RUN_STATE_STOPPED
    return pb.RunStatus(
        run=name,
        state=state,
        progress=progress,
        latest=latest,
        error=error,
        recipe_digest=recipe.compute_digest(),
    )
