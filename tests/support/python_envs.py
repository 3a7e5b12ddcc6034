"""Gymnasium envs for the tests of Python envs. Importing this module registers them."""

import os
import signal
import time

import gymnasium
import numpy as np
from gymnasium import spaces

ID_PREFIX = f"gymnasium/{__name__}:"
COUNTER_ID, TEXT_ID = f"{ID_PREFIX}Counter-v0", f"{ID_PREFIX}Text-v0"


class CounterEnv(gymnasium.Env):
    """Observes its step count and process id, and ends after `length` steps, unless that is 0.

    `fault` occurs at the env's step number `fault_step`, counted over all its episodes.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, np.inf, (2,), np.float64)

    def __init__(self, length=4, fault=None, fault_step=6, step_seconds=0, render_mode=None):
        self.render_mode, self._length, self._step_seconds = render_mode, length, step_seconds
        self._fault, self._steps_until_fault = fault, fault_step
        self._obs = np.array([0.0, os.getpid()])  # reused, as some real envs do

    def reset(self, *, seed=None, options=None):
        self._obs[0] = 0
        return self._obs, {}

    def step(self, action):
        if self._step_seconds:
            time.sleep(self._step_seconds)
        self._obs[0] += 1
        self._steps_until_fault -= 1
        count = int(self._obs[0])
        info = {"cost": 2, "position": count, "label": "text", "grid": np.zeros(3)}
        if count == self._length:
            info |= {"is_success": bool(action), "episode": {"r": 7.5, "t": time.time()}}
        if action:
            info["bonus"] = 1.0
        result = [self._obs, 1.0, count == self._length, False, info]
        return self._inject_fault(result) if self._steps_until_fault == 0 else result

    def render(self):
        return np.full((8, 16, 3), (10 * self._obs[0], 0, 255), np.uint8)

    def _inject_fault(self, result):
        match self._fault:
            case "raise":
                raise KeyError("no such thing")
            case "exit":
                raise SystemExit(3)
            case "segfault":
                os.kill(os.getpid(), signal.SIGSEGV)
            case "sleep":
                time.sleep(1000)
            case "loop":
                while True:
                    pass
            case "nan_obs":
                result[0] = np.array([np.nan, 0])
            case "nan_reward":
                result[1] = np.nan
            case "shape":
                result[0] = np.zeros(1)
            case "old_api":
                del result[3]
        return result


class TextEnv(gymnasium.Env):
    """Has an observation space that is not an array."""

    action_space, observation_space = spaces.Discrete(2), spaces.Text(9)


gymnasium.register("Counter-v0", CounterEnv)
gymnasium.register("Text-v0", TextEnv)
