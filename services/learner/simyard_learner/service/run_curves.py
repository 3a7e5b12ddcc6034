"""Reads a run's stored learning curves, as the fields of a RunStatus message."""

from collections.abc import Sequence

from simyard.runs import Run
from simyard.v1 import learner_pb2 as pb


def read_curves(run: Run, metric_names: Sequence[str]) -> pb.RunStatus:
    """Return a status in which only the curves are set, with the means of `metric_names`."""
    test_curve, training_curve = run.read_curves(metric_names)
    return pb.RunStatus(
        test_curve=[
            pb.CurvePoint(steps=steps, metrics=means) for steps, means in test_curve.items()
        ],
        training_curve=[
            pb.CurvePoint(steps=steps, metrics=means) for steps, means in training_curve.items()
        ],
    )
