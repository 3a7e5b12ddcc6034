"""Stores SMAC's proposals, so that a resumed search tries the same points and reuses their runs."""

import hashlib
from collections.abc import Sequence

from pydantic import BaseModel

from simyard.errors import StoreError
from simyard.store import StorePath
from simyard.store.records import read_record, write_record
from simyard_evaluator.tuning.space import Point, TuningConfig

FORMAT_VERSION = 1

type History = Sequence[tuple[Point, float | None]]
"""Each evaluated point with its objective value (higher is better), or None if it failed."""


class StoredProposals(BaseModel):
    """The content of a proposals file."""

    format: int = FORMAT_VERSION
    points: list[Point]
    # The objective values of the first points, from which the remaining points were proposed.
    merits: list[float | None] = []


class ProposalStore:
    """The stored proposals of one search. Each is valid while the earlier scores are unchanged."""

    def __init__(self, directory: StorePath, search: TuningConfig) -> None:
        digest = hashlib.sha256(search.model_dump_json().encode()).hexdigest()[:12]
        self._file, self._search = directory / f"proposals-{digest}.json", search
        self._proposals = StoredProposals(points=[])
        if self._file.is_file():
            self._proposals = read_record(self._file, StoredProposals, FORMAT_VERSION)
        if any(point.keys() != search.space.keys() for point in self._proposals.points):
            raise StoreError(f"{self._file} is damaged: a point's keys differ from the space's")

    def get_next_points(self, history: History) -> list[Point]:
        """Return the stored batch that follows `history`, or [] if there is no valid one."""
        for (_, objective), stored_objective in zip(history, self._proposals.merits, strict=False):
            # A failure may be transient, and is no evidence that the training has changed.
            if None not in (objective, stored_objective) and objective != stored_objective:
                return []
        return self._proposals.points[len(history) : self._search.trials][: self._search.at_once]

    def record_points(self, history: History, points: Sequence[Point]) -> None:
        """Store `points` as the batch that follows `history`."""
        self._proposals = StoredProposals(
            points=[*(point for point, _ in history), *points],
            merits=[objective for _, objective in history],
        )
        write_record(self._file, self._proposals.model_dump())
