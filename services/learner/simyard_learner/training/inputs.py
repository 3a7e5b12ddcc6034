"""Identifies what a run was trained from, so that a client can decide whether to reuse it."""

from simyard.checkpoints import Checkpoint
from simyard.plugins import combine_digests
from simyard.runs import Run
from simyard.v1.learner_pb2 import TrainingInputs


def get_training_inputs(checkpoint: Checkpoint) -> TrainingInputs:
    """Return the rules version and the digests that `checkpoint` records.

    An algorithm that learns from a file stores that file's digest in its state as "data_digest".
    """
    digest = checkpoint.get_section("algorithm").get("data_digest")
    return TrainingInputs(
        env_version=checkpoint.metadata.env_version,
        data_digest="" if digest is None else bytes(digest.tolist()).hex(),
        plugin_digest=combine_digests(checkpoint.metadata.plugins.values()),
        initial_weights_digest=checkpoint.metadata.initial_weights_digest,
    )


def read_training_inputs(run: Run) -> TrainingInputs | None:
    """Return the inputs of the run's last checkpoint, or None if it has no checkpoint."""
    updates = run.list_updates()
    if not updates:
        return None
    return get_training_inputs(Checkpoint.load(run.get_checkpoint_path(updates[-1])))
