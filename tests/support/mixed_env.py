"""A Gymnasium env with every kind of observation and action. Importing this module registers it."""

import gymnasium
import numpy as np
from gymnasium import spaces

MIXED_ENV_ID = "gymnasium/tests.support.mixed_env:Mixed-v0"
REWARD_SCALE = 1000.0


class MixedEnv(gymnasium.Env):
    """In its only step, each of three actions earns up to REWARD_SCALE by matching an observation.

    `choices` must name the image's bright half and the category, and `force` must equal the level.
    """

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (10, 10, 3), np.uint8),
        category=spaces.Discrete(3, start=5),
        level=spaces.Box(-np.inf, np.inf, (1,), np.float64),
    )
    action_space = spaces.Dict(
        choices=spaces.MultiDiscrete([2, 3]), force=spaces.Box(10, 30, (1,), np.float64)
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.choices, self.force = self.np_random.integers([2, 3]), self.np_random.uniform(10, 30)
        image = np.zeros((2, 5, 10, 3), np.uint8)
        image[self.choices[0]] = 200
        self.obs = {
            "image": image.reshape(10, 10, 3),
            "category": 5 + self.choices[1],
            "level": np.array([5000 + 100 * self.force]),
        }
        return self.obs, {}

    def step(self, action):
        force_score = 1 - abs(action["force"][0] - self.force) / 10
        score = (action["choices"] == self.choices).sum() + force_score
        return self.obs, REWARD_SCALE * score, True, False, {}


gymnasium.register("Mixed-v0", MixedEnv)
