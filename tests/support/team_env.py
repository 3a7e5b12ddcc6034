"""A synthetic env with several agents, deaths, inactive steps, two heads and a memory task."""

import numpy as np

from simyard import EnvSpec, VectorEnv
from simyard.specs import Field

AGENT_COUNT, EPISODE_LENGTH = 3, 3
F32, BOOL = np.dtype(np.float32), np.dtype(bool)
FIELDS = (
    Field("obs/own", F32, (AGENT_COUNT, 2)),
    Field("mask/guess", BOOL, (AGENT_COUNT, 2)),
    Field("mask/spare", BOOL, (AGENT_COUNT, 4)),
    Field("reward", F32, (AGENT_COUNT,)),
    Field("alive", BOOL, (AGENT_COUNT,)),
    Field("active", BOOL, (AGENT_COUNT,)),
    Field("elapsed", F32, ()),
    Field("terminated", BOOL, ()),
    Field("truncated", BOOL, ()),
    Field("final_obs/own", F32, (AGENT_COUNT, 2)),
    Field("episodes/return", np.dtype(float), ()),
    Field("final_mask/guess", BOOL, (AGENT_COUNT, 2)),
    Field("final_mask/spare", BOOL, (AGENT_COUNT, 4)),
    Field("final_alive", BOOL, (AGENT_COUNT,)),
    Field("final_active", BOOL, (AGENT_COUNT,)),
)


class TeamEnv(VectorEnv):
    """Each agent observes a sign in the first step, and is rewarded for guessing it in the last.

    Agent 1 is inactive in the middle step, and agent 2 dies in the first. Episodes terminate in
    even slots and are truncated in odd slots.
    """

    def __init__(self, num_envs, seed=0):
        super().__init__(EnvSpec("team", 1, {}, FIELDS, rewards_dead_agents=False), num_envs)
        self.rng = np.random.default_rng(seed)

    def _reset(self, seed, out):
        self._start_episode()
        return self.build_arrays(
            np.zeros((self.num_envs, AGENT_COUNT)), np.zeros(self.num_envs, bool), None, out
        )

    def _send(self, actions, paused, out):
        for action, mask in zip(actions, self.masks, strict=True):
            assert np.take_along_axis(mask, action[..., None], -1).all()
        is_last = self.time == EPISODE_LENGTH - 1
        reward = is_last * self._get_alive() * (actions[0] == (self.sign > 0))
        self.time += 1
        final_obs = self._build_obs()
        if is_last:
            self._start_episode()
        self._in_flight = True
        self._pending_arrays = self.build_arrays(
            reward, np.full(self.num_envs, is_last), final_obs, out
        )

    def _receive(self):
        return self._pending_arrays

    _sample = _snapshot = _restore = _draw = _close = None

    def _start_episode(self):
        self.time, self.sign = 0, self.rng.choice([-1, 1], (self.num_envs, AGENT_COUNT))

    def _get_alive(self):
        return np.tile([True, True, self.time == 0], (self.num_envs, 1))

    def _build_obs(self):
        features = np.stack([self.sign * (self.time == 0), np.full(self.sign.shape, self.time)], -1)
        return features * self._get_alive()[..., None]

    def build_arrays(self, reward, ended, final_obs, out):
        """Return a step's arrays in the order of FIELDS, and copy them into any `out` buffers."""
        active = self._get_alive() & [True, self.time != 1, True]
        self.masks = [np.ones((*active.shape, 2), bool), self.rng.random((*active.shape, 4)) < 0.6]
        for mask in self.masks:
            mask &= active[..., None]
            mask[..., 0] = True
        is_odd_slot = np.arange(self.num_envs) % 2 == 1
        status = (
            reward,
            self._get_alive(),
            active,
            np.ones(self.num_envs),
            ended & ~is_odd_slot,
            ended & is_odd_slot,
        )
        final_values = (
            (self._build_obs() if final_obs is None else final_obs)[ended],
            reward[ended, :2].mean(axis=1),
        )
        final_alive = np.tile([True, True, False], (ended.sum(), 1))
        final_masks = [mask[ended] for mask in self.masks]
        values = [
            self._build_obs(),
            *self.masks,
            *status,
            *final_values,
            *final_masks,
            final_alive,
            final_alive,
        ]
        arrays = [
            np.asarray(value, field.dtype) for field, value in zip(FIELDS, values, strict=True)
        ]
        for field, array in zip(FIELDS, arrays, strict=True):
            if field.name in (out or {}):
                out[field.name][...] = array
        return arrays
