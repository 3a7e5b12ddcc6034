"""Selects the episodes of an evaluation that are worth watching, and records them."""

import numpy as np

from simyard.errors import NotFoundError, OptionError
from simyard.evaluation import EvalConfig, collect_episode_metrics
from simyard.evaluation.replays import WIN_METRICS, Replay, find_win_metric
from simyard.targets import EvalTarget

MAX_CANDIDATE_EPISODES = 32
MAX_CANDIDATE_STEPS = 8_000  # in total, as estimated from the first episode
MAX_EXAMPLE_BYTES = 4 << 20  # no episode is added to replays that are larger in total
EXAMPLES_PER_OUTCOME = 2


def record_examples(
    target: EvalTarget, config: EvalConfig, *, require_frames: bool = False
) -> list[Replay]:
    """Record the first episode of `config`, and its first wins and first other episodes.

    For an env without wins, those are the episodes with the highest and the lowest return. Fewer
    episodes are considered if they are long.
    """
    replays = [Replay.record(target, config, require_frames=require_frames)]
    affordable_count = MAX_CANDIDATE_STEPS // len(replays[0].returns)
    candidate_count = min(config.episodes, MAX_CANDIDATE_EPISODES, affordable_count)
    if candidate_count < 2:
        return replays
    metrics = collect_episode_metrics(target, config.select_shard(0, candidate_count))
    win_metric = find_win_metric(metrics)
    if win_metric:
        won = metrics[win_metric] > 0
        # Episode 0 is recorded already, so the other outcome has priority.
        groups = np.flatnonzero(won != won[0]), np.flatnonzero(won == won[0])
        indices = np.concatenate([group[:EXAMPLES_PER_OUTCOME] for group in groups]).tolist()
    else:
        indices = [int(metrics["return"].argmax()), int(metrics["return"].argmin())]
    for index in filter(None, indices):
        if sum(len(replay.shapes) for replay in replays) > MAX_EXAMPLE_BYTES:
            break
        replays.append(Replay.record(target, config.select_shard(index, 1)))
    return sorted(replays, key=lambda replay: replay.episode)


def record_outcome(target: EvalTarget, config: EvalConfig, won: bool) -> Replay:
    """Record the first episode of `config` that is won if `won` is true, or else not won."""
    env_id = target.spec.env_id
    win_metric = find_win_metric(target.spec.episode_metrics)
    if win_metric is None:
        names = " or ".join(map(repr, WIN_METRICS))
        raise OptionError(f"{env_id} has no wins or losses: it has no metric {names}")
    for start in range(0, config.episodes, MAX_CANDIDATE_EPISODES):
        block = config.select_shard(start, min(MAX_CANDIDATE_EPISODES, config.episodes - start))
        outcomes = collect_episode_metrics(target, block)[win_metric] > 0
        for index in np.flatnonzero(outcomes == won).tolist():
            replay = Replay.record(target, block.select_shard(index, 1), require_frames=True)
            if replay.is_won == won:  # An actor may play differently in a batch of one.
                return replay
    raise NotFoundError(
        f"{target.name} won {'none' if won else 'all'} of its first {config.episodes} episodes"
        f" of {env_id} with seed {config.seed}"
    )
