"""Makes the checkpoints and runs that a study file names readable by its evaluator."""

import hashlib
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from simyard import targets
from simyard.errors import OptionError
from simyard.runs import LearningCurves, Run
from simyard.store import StorePath
from simyard.v1 import evaluator_pb2
from simyard_evaluator.service.client import EvaluatorClient
from simyard_evaluator.studies.config import Cell

IMPORTS_DIRECTORY = "studies/checkpoints"  # In the run store.


@dataclass(frozen=True)
class TargetLocator:
    """Finds a path target in the run store or, failing that, relative to the study file."""

    store: StorePath
    study_directory: Path

    def import_targets(self, cell: Cell, evaluator: EvaluatorClient) -> Cell:
        """Return `cell` with its own and its opponent's target as paths that `evaluator` accepts.

        A checkpoint outside the evaluator's store is copied into `store`, named by its content.
        """
        settings = cell.settings
        if settings.target:
            target = self._import_target(settings.target, cell.use_last_checkpoint, evaluator)
            settings = settings.model_copy(update={"target": target})
        if settings.versus and settings.versus.target:
            target = self._import_target(settings.versus.target, False, evaluator)
            versus = settings.versus.model_copy(update={"target": target})
            settings = settings.model_copy(update={"versus": versus})
        return replace(cell, settings=settings)

    def read_curves(self, target: str, metrics: Sequence[str]) -> LearningCurves | None:
        """Return the learning curves of `target`, or None unless it is a run that can be found."""
        run = self.find_run(target)
        return run.read_curves(metrics) if run else None

    def find_run(self, target: str) -> Run | None:
        """Return the run that `target` names, if it names one."""
        path = self._find_path(target)
        return Run(path) if path and not path.is_file() else None

    def _find_path(self, target: str) -> StorePath | None:
        if not targets.is_stored(target):
            return None
        paths = [StorePath.from_location(self.study_directory / target)]
        if not Path(target).is_absolute():
            paths.insert(0, self.store / target)
        for path in paths:
            if path.is_file() or Run(path).metadata_file.is_file():
                return path
        return None

    def _import_target(self, target: str, use_last: bool, evaluator: EvaluatorClient) -> str:
        path = self._find_path(target)
        if path is None or (path == self.store / target and _is_in_store(target, evaluator)):
            return target
        if _is_in_store(str(path), evaluator):
            return str(path)
        file = targets.resolve_stored_file(path)
        if use_last and not path.is_file():
            file = Run(path).get_checkpoint_path(Run(path).list_updates()[-1])
        content = file.read()
        name = hashlib.sha256(content).hexdigest()[:16] + posixpath.splitext(file.path)[1]
        copy = self.store / IMPORTS_DIRECTORY / name
        if not _is_in_store(str(copy), evaluator):
            raise OptionError(
                f"{target} is outside the evaluator's run store; copy it there, or give that store"
                " as --out"
            )
        copy.write(content)
        return str(copy)


def _is_in_store(path: str, evaluator: EvaluatorClient) -> bool:
    try:
        evaluator.call(evaluator.stub.CheckPath, evaluator_pb2.CheckPathRequest(path=path))
    except OptionError:
        return False
    return True
