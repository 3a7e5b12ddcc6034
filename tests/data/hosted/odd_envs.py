"""Gymnasium envs with unusual spaces and injected faults."""

import os
import re
import signal
import subprocess

import gymnasium
import numpy as np
from gymnasium import spaces


class NestedSpacesEnv(gymnasium.Env):
    """Has nested Dict and Tuple spaces. Its observation contains the last action."""

    action_space = spaces.Dict(
        gear=spaces.Discrete(3, start=-1),
        arms=spaces.Tuple(
            [spaces.MultiBinary(2), spaces.Box(np.array([-1, 0]), np.array([1, 5]), dtype=float)]
        ),
    )
    observation_space = spaces.Dict(last=action_space, mission=spaces.Text(9))

    def reset(self, *, seed=None, options=None):
        return self.step({"gear": 0, "arms": (np.zeros(2, np.int8), np.zeros(2))})[0], {}

    def step(self, action):
        assert action in self.action_space
        return {"last": action, "mission": "go"}, 0.0, False, False, {}


class MultiDiscreteEnv(gymnasium.Env):
    """Has two action heads. Its observation is the last action."""

    action_space = observation_space = spaces.MultiDiscrete([2, 3])

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, int), {}

    def step(self, action):
        return action, 0.0, False, False, {}


class MaskedMultiDiscreteEnv(MultiDiscreteEnv):
    """Returns the concatenated action masks of both heads."""

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, int), {"action_mask": np.array([0, 1, 1, 0, 1], np.int8)}


class WideActionsEnv(gymnasium.Env):
    """Takes 256 kB actions and never ends, so its action log soon exceeds a snapshot's limit."""

    action_space = spaces.Box(0, 1, (1 << 16,), np.float32)
    observation_space = spaces.Box(0, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self._action_sum = 0.0
        return np.zeros(1), {}

    def step(self, action):
        self._action_sum += float(action.sum())
        return np.array([self._action_sum]), 0.0, False, False, {}


class FaultyEnv(gymnasium.Env):
    """Injects the fault that the action selects.

    Its observation is its process id, a child's process id, and whether SIMYARD_TOKEN is set.
    """

    FAULTS = ("none", "raise", "segfault", "exit", "hang", "nan", "shape")
    action_space = spaces.Discrete(len(FAULTS))
    observation_space = spaces.Box(0, np.inf, (3,), np.int64)

    def __init__(self):
        print("noise on standard output")
        self._child = subprocess.Popen(["sleep", "1000"])

    def reset(self, *, seed=None, options=None):
        return np.array([os.getpid(), self._child.pid, "SIMYARD_TOKEN" in os.environ]), {}

    def step(self, action):
        fault, obs = self.FAULTS[action], self.reset()[0]
        if fault == "raise":
            raise KeyError("no such thing")
        if fault == "segfault":
            os.kill(os.getpid(), signal.SIGSEGV)
        if fault == "exit":
            os._exit(3)
        if fault == "hang":
            re.match("(a*)*b", "a" * 99)  # backtracks indefinitely while holding the GIL
        if fault == "shape":
            obs = obs[:1]
        reward = np.nan if fault == "nan" else 0
        return obs, reward, 0, 0, {}


class UnseededEnv(gymnasium.Env):
    """Ignores its seed, so its episodes are not reproducible."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 1, (1,), float)

    def reset(self, *, seed=None, options=None):
        return np.random.default_rng().random(1), {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}
