"""Compares a critic's values with the actual returns over the last moves of single-agent games."""

from collections import deque
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
import torch

from simyard.checkpoints import Checkpoint
from simyard.evaluation import EvalConfig, make_eval_env, run_actor
from simyard.policies.actor import PolicyActor
from simyard.specs import Array
from simyard.targets import load_checkpoint_target

ENDGAME_MOVE_COUNT = 50


@dataclass(frozen=True)
class Endgames:
    """The values and returns of each game's last moves, in unscaled reward units.

    Both are shaped [games, ENDGAME_MOVE_COUNT], and shorter games are left-padded with NaN.
    Truncated games are omitted, since their returns are unknown.
    """

    values: Array
    returns: Array
    won: Array  # bool [games]

    @classmethod
    @torch.inference_mode()
    def record(cls, checkpoint: Checkpoint, config: EvalConfig) -> Self | None:
        """Run `config` as in training: with sampled actions and the training options and costs.

        Returns None unless PPO trained `checkpoint`, without self-play, on a single-agent env that
        has the metric "won".
        """
        recipe = checkpoint.metadata.recipe
        if recipe["objective"] != "ppo" or recipe.get("self_play"):
            return None
        if recipe["ppo"].get("normalize_returns"):  # Its values are not on the rewards' scale.
            return None
        target = load_checkpoint_target("", checkpoint, None, recipe["training_options"])
        spec = target.spec
        if spec.agents > 1 or "won" not in spec.episode_metrics:
            return None
        policy = checkpoint.policy(spec)
        actor = PolicyActor(policy, spec, config.episodes, config.seed, greedy=False)
        recent_steps = deque[Array](maxlen=ENDGAME_MOVE_COUNT)  # [3, envs]: value, reward, elapsed
        games, value = [], None
        with make_eval_env(target, config) as env:
            for step, finished_slots, running_slots in run_actor(env, target, actor):
                if value is not None:
                    recent_steps.append(np.stack([value, step.reward[:, 0], step.elapsed]))
                terminated_slots = finished_slots[step.terminated[finished_slots]]
                wins = step.episodes["won"][step.get_final_row_indices(terminated_slots)]
                for slot, won in zip(terminated_slots, wins, strict=True):
                    moves = np.array([step_data[:, slot] for step_data in recent_steps])
                    games.append((moves, won))
                if len(running_slots):
                    output = policy(*actor.build_inputs(step, running_slots))
                    value = np.zeros(config.episodes)
                    value[running_slots] = output.value[0, :, 0]
        gamma, failure_cost, reward_scale = checkpoint.metadata.critic_config
        values, returns = np.full((2, len(games), ENDGAME_MOVE_COUNT), np.nan)
        for game_index, (moves, _) in enumerate(games):
            values[game_index, -len(moves) :] = moves[:, 0] / reward_scale
            moves[-1, 1] -= failure_cost * (moves[-1, 1] < 0)
            discounted_return = 0.0
            for moves_from_end, (_, reward, elapsed) in enumerate(moves[::-1], 1):
                discounted_return = reward + gamma**elapsed * discounted_return
                returns[game_index, -moves_from_end] = discounted_return
        return cls(values, returns, np.array([won for _, won in games], np.bool_))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the games of `parts`."""
        return cls(*map(np.concatenate, zip(*map(astuple, parts), strict=True)))

    def compute_means(self, won: bool) -> tuple[Array, Array]:
        """Return the mean value and mean return at each move, over the games with outcome `won`.

        Moves before the start of the longest of those games are omitted.
        """
        values, returns = (array[self.won == won] for array in (self.values, self.returns))
        has_data = ~np.isnan(values).all(axis=0)
        return np.nanmean(values[:, has_data], axis=0), np.nanmean(returns[:, has_data], axis=0)
