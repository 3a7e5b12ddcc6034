"""A policy's predictions during episodes: its win probability, and its agents' attention."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from simyard.actors.base import Annotator, StepAnnotation
from simyard.envs.base import VectorEnv
from simyard.evaluation import EvalConfig, create_actor, make_eval_env, run_actor
from simyard.rendering import LINE, SHAPE
from simyard.specs import Array, Step
from simyard.targets import EvalTarget

CALIBRATION_BIN_COUNT = 10
CALIBRATION_STRIDE = 8  # a calibration samples one prediction in this many steps
MIN_ATTENTION = 0.05  # lower attention weights are not drawn
ATTENTION_COLOR = 0xFDE04700  # RGBA; the attention weight sets the alpha
ATTENTION_WIDTH = 0.25  # the line width for a weight of 1


def run_annotated_episodes(
    env: VectorEnv, target: EvalTarget, config: EvalConfig, stride: int = 1
) -> Iterator[tuple[Step, Array, Array, StepAnnotation | None]]:
    """Run one episode per slot. Yield each step, its finished and running slots and its annotation.

    The annotation covers the running slots. It is computed every `stride` steps, if the actor
    supports it, and is None otherwise.
    """
    actor = create_actor(target, config, env.num_envs)
    annotator = actor if isinstance(actor, Annotator) else None
    steps = run_actor(env, target, actor)
    for step_index, (step, finished_slots, running_slots) in enumerate(steps):
        annotation = None
        if annotator and len(running_slots) and step_index % stride == 0:
            annotation = annotator.annotate_step(step, running_slots)
        yield step, finished_slots, running_slots, annotation


def draw_attention_lines(annotation: StepAnnotation) -> bytes:
    """Return the first slot's attention as lines whose width and opacity grow with the weight."""
    agents, targets = (annotation.attention[0] >= MIN_ATTENTION).nonzero()
    weights = annotation.attention[0, agents, targets]
    lines = np.zeros(len(weights), SHAPE)
    lines["kind"], lines["size"] = LINE, ATTENTION_WIDTH * weights
    lines["color"] = ATTENTION_COLOR | (64 + 160 * weights).astype(np.uint32)
    lines["from"], lines["to"] = (
        annotation.agents[0, agents],
        annotation.targets[0, agents, targets],
    )
    return lines.tobytes()


@dataclass(frozen=True)
class Calibration:
    """A comparison of predicted win probabilities with the observed outcomes."""

    episode_count: int
    predicted_probabilities: Array  # [non-empty bins]: the mean prediction in each bin
    win_rates: Array  # the fraction of each bin's samples whose episode was won
    sample_counts: Array  # the number of samples in each bin
    brier_score: float  # the mean squared error of the predictions
    baseline_brier_score: float  # that of always predicting the samples' win rate

    @classmethod
    def from_predictions(cls, probabilities: Array, won: Array, episode_count: int) -> Self:
        """Bin the predicted `probabilities` and the outcomes `won`, both shaped [samples]."""
        last_bin = CALIBRATION_BIN_COUNT - 1
        bins = np.minimum(probabilities * CALIBRATION_BIN_COUNT, last_bin).astype(int)
        counts, probability_sums, wins = (
            np.bincount(bins, weights, CALIBRATION_BIN_COUNT)
            for weights in (None, probabilities, won)
        )
        non_empty = counts > 0
        brier_score = float(np.square(probabilities - won).mean())
        means = probability_sums[non_empty] / counts[non_empty], wins[non_empty] / counts[non_empty]
        return cls(episode_count, *means, counts[non_empty], brier_score, float(won.var()))

    @classmethod
    def from_episodes(cls, target: EvalTarget, config: EvalConfig) -> Self:
        """Run `config` and return the calibration of `target`, whose actor must be an Annotator."""
        predictions, won = [], np.zeros(config.episodes)
        with make_eval_env(target, config) as env:
            for step, finished_slots, running_slots, annotation in run_annotated_episodes(
                env, target, config, CALIBRATION_STRIDE
            ):
                rows = step.get_final_row_indices(finished_slots)
                won[finished_slots] = step.episodes["won"][rows]
                if annotation:
                    predictions.append((running_slots, annotation.win))
        slots, probabilities = (np.concatenate(parts) for parts in zip(*predictions, strict=True))
        return cls.from_predictions(probabilities, won[slots], config.episodes)
