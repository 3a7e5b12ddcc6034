"""The two-step game of the QMIX paper, whose optimum no sum of individual values can represent."""

import numpy as np

from simyard import EnvSpec, VectorEnv
from simyard.specs import Field

F32, BOOL = np.dtype(np.float32), np.dtype(bool)
FIELDS = (
    Field("obs/agent", F32, (2, 3)),
    Field("obs/state", F32, (3,), per_agent=False),
    Field("mask/action", BOOL, (2, 2)),
    Field("reward", F32, (2,)),
    Field("alive", BOOL, (2,)),
    Field("active", BOOL, (2,)),
    Field("elapsed", F32, ()),
    Field("terminated", BOOL, ()),
    Field("truncated", BOOL, ()),
    Field("final_obs/agent", F32, (2, 3)),
    Field("final_obs/state", F32, (3,), per_agent=False),
    Field("episodes/return", np.dtype(float), ()),
    Field("final_mask/action", BOOL, (2, 2)),
    Field("final_alive", BOOL, (2,)),
    Field("final_active", BOOL, (2,)),
)
# By state and both agents' actions. In state 0, the first agent selects state 1 or 2.
PAYOFFS = np.array([[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]])


class TwoStepGame(VectorEnv):
    """Both agents observe the state, one-hot, and share the reward."""

    def __init__(self, num_envs):
        super().__init__(EnvSpec("two-step", 1, {}, FIELDS, rewards_dead_agents=True), num_envs)

    def _reset(self, seed, out):
        self.states = np.zeros(self.num_envs, int)
        return self._build_arrays(np.zeros(self.num_envs), np.zeros(self.num_envs, bool), out)

    def _send(self, actions, paused, out):
        first, second = np.reshape(actions[0], (-1, 2)).T
        reward, ended = PAYOFFS[self.states, first, second], self.states > 0
        self.states = np.where(ended, 0, first + 1)
        self._in_flight = True
        self._pending_arrays = self._build_arrays(reward, ended, out)

    def _receive(self):
        return self._pending_arrays

    _sample = _snapshot = _restore = _draw = _close = None

    def _build_arrays(self, reward, ended, out):
        state, ones = np.eye(3)[self.states], np.ones((self.num_envs, 2))
        obs, mask = np.stack([state, state], 1), np.stack([ones, ones], 1)
        status = (reward[:, None] * ones, ones, ones, ones[:, 0], ended, np.zeros_like(ended))
        final_values = [array[ended] for array in (obs, state, reward, mask, ones, ones)]
        values = [obs, state, mask, *status, *final_values]
        arrays = [
            np.asarray(value, field.dtype) for field, value in zip(FIELDS, values, strict=True)
        ]
        for field, array in zip(FIELDS, arrays, strict=True):
            if field.name in (out or {}):
                out[field.name][...] = array
        return arrays
