"""Episodes recorded as frames of shapes, which stay viewable after a simulator's rules change."""

import json
import logging
from collections.abc import Container
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
from pydantic import BaseModel, NonNegativeInt, model_validator

from simyard import simulators
from simyard.actors.base import Annotator
from simyard.errors import EnvLostError, OptionError, UsageError
from simyard.evaluation import EvalConfig, create_actor, make_eval_env, run_actor
from simyard.evaluation.annotations import draw_attention_lines
from simyard.evaluation.decisions import DecisionRecorder, Decisions
from simyard.evaluation.frame_recorder import BlankRecorder, FrameRecorder, ImageRecorder
from simyard.evaluation.packed_bytes import count_packed_bytes, pack_bytes, unpack_bytes
from simyard.rendering import SHAPE, select_entities
from simyard.simulators.python_envs import is_hosted_env, is_python_env
from simyard.simulators.scenes import Scene
from simyard.store import StorePath
from simyard.store.migrations import FORMAT, migrate
from simyard.store.records import read_record, write_record
from simyard.targets import EvalTarget

WIN_METRICS = ("won", "success")  # The first of these that an env has tells a win from a loss.

log = logging.getLogger(__name__)


def find_win_metric(metric_names: Container[str]) -> str | None:
    """Return which of an env's episode metrics marks a win, or None if the env has no wins."""
    return next((name for name in WIN_METRICS if name in metric_names), None)


class Replay(BaseModel, frozen=True):
    """The frames, returns and metrics of one episode."""

    format: int = FORMAT
    env: str
    target: str  # the name of the evaluated target
    seed: int
    episode_metrics: dict[str, float]
    terminated: bool  # or else truncated
    returns: list[float]  # the cumulative reward at each frame
    win_probabilities: list[float] = []  # at each frame, if the target predicts them
    sizes: list[NonNegativeInt]  # in bytes: of the backdrop, then of each frame
    shapes: str  # the concatenated drawings (simyard.rendering), encoded by `pack_bytes`
    # Replays of format 1 have none of the following.
    episode: NonNegativeInt = 0  # its index among the episodes of `seed`
    scene: Scene = Scene()
    decisions: Decisions | None = None

    @model_validator(mode="after")
    def _check_frames(self) -> Self:
        """Check that `sizes`, `returns` and `shapes` all cover the whole episode."""
        frame_count = len(self.sizes) - 1
        if frame_count < 1 or frame_count != len(self.returns):
            raise ValueError(f"it has {len(self.sizes)} sizes for {len(self.returns)} returns")
        if frame_count != self.episode_metrics.get("length", 0) + 1:
            length = self.episode_metrics.get("length")
            raise ValueError(f"it has {frame_count} frames for an episode of length {length}")
        if any(size % SHAPE.itemsize for size in self.sizes):
            raise ValueError(f"sizes must be multiples of {SHAPE.itemsize} bytes")
        byte_count = count_packed_bytes(self.shapes, "shapes")
        if byte_count != sum(self.sizes):
            raise ValueError(f"shapes holds {byte_count} bytes, but sizes sum to {sum(self.sizes)}")
        if self.decisions:
            self.decisions.check_sizes(frame_count - 1)
        return self

    @property
    def is_won(self) -> bool | None:
        """Whether the episode was won, or None if the env has no wins."""
        name = find_win_metric(self.episode_metrics)
        return None if name is None else self.episode_metrics[name] > 0

    @property
    def outcome(self) -> str:
        """A word or two for how the episode ended."""
        if self.is_won:
            return "win"
        if not self.terminated:
            return "time limit"
        if self.is_won is None:
            return "ended"
        return "loss" if self.episode_metrics.get("lost", 1) else "no winner"

    def decode_drawings(self) -> list[bytes]:
        """Return the background's drawing, followed by each frame's."""
        content, offsets = unpack_bytes(self.shapes), accumulate(self.sizes, initial=0)
        return [content[start:end] for start, end in pairwise(offsets)]

    @classmethod
    def load(cls, path: StorePath) -> Self:
        """Read a replay file. Raise a StoreError that names it if it is damaged."""
        return read_record(path, cls, kind="replay")

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Parse a job's replay, which the job database may have stored in an older format."""
        content = json.loads(text)
        return cls.model_validate(
            migrate("replay", content, content["format"]) | {"format": FORMAT}
        )

    def save(self, path: StorePath) -> None:
        """Write the replay as JSON, with a checksum."""
        write_record(path, self.model_dump())

    @classmethod
    def record(
        cls, target: EvalTarget, eval_config: EvalConfig, *, require_frames: bool = False
    ) -> Self:
        """Run the first episode of `eval_config` in a batch of one, and record it.

        If a Python env cannot render, the frames are empty, unless `require_frames` is true.
        """
        if not is_python_env(target.spec.env_id):
            return cls._record_episode(target, eval_config, FrameRecorder)
        try:
            return cls._record_episode(_enable_rendering(target), eval_config, ImageRecorder)
        except (UsageError, OptionError, EnvLostError) as error:
            if require_frames:
                raise
            log.warning("the replay has no frames: %s", error)
        return cls._record_episode(target, eval_config, BlankRecorder)

    @classmethod
    def _record_episode(
        cls, target: EvalTarget, eval_config: EvalConfig, recorder_class: type[FrameRecorder]
    ) -> Self:
        eval_config = eval_config.select_shard(0, 1)
        with make_eval_env(target, eval_config) as env:
            recorder, returns, episode_return = recorder_class(env), [], 0.0
            win_probabilities: list[float] = []
            actor = create_actor(target, eval_config, 1)
            decisions = DecisionRecorder(target, actor)
            for step, finished, running in run_actor(env, target, actor, decisions.record_actions):
                annotation = None
                if len(running):
                    decisions.record_step(step)
                    if isinstance(actor, Annotator):
                        annotation = actor.annotate_step(step, running)
                episode_return += float(step.reward.mean())
                returns.append(round(episode_return, 3))
                overlay = draw_attention_lines(annotation) if annotation else b""
                recorder.record_frame(bool(len(finished)), overlay)
                if annotation:
                    win_probabilities.append(round(float(annotation.win[0]), 3))
        drawings = [recorder.background, *recorder.frames]
        scene = simulators.get_simulator(target.spec.env_id).describe_scene(target.spec)
        drawn_types = set(select_entities(b"".join(drawings))["to"][:, 1].astype(int).tolist())
        return cls(
            env=target.spec.env_id,
            target=target.name,
            seed=eval_config.seed,
            episode_metrics={
                name: float(values[0])
                for name, values in step.episodes.items()
                if not np.isnan(values[0])
            },
            terminated=bool(step.terminated[0]),
            returns=returns,
            win_probabilities=win_probabilities,
            sizes=[len(drawing) for drawing in drawings],
            shapes=pack_bytes(b"".join(drawings)),
            episode=eval_config.first_episode,
            scene=scene.restrict_legend(drawn_types),
            decisions=decisions.build_decisions(),
        )


def _enable_rendering(target: EvalTarget) -> EvalTarget:
    """Return `target` with an env that renders RGB frames. A hosted env's operator decides that."""
    if is_hosted_env(target.spec.env_id):
        return target
    options = {**target.spec.options, "render_mode": "rgb_array"}
    return replace(target, spec=replace(target.spec, options=options))
