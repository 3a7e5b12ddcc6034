"""The settings of IQL, VDN and QMIX."""

import math
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from simyard_learner.algorithms.base import AlgorithmSettings

TYPICAL_EPISODE_STEPS = 64  # for sizing a run before any episode has been played


class ValueDecompositionSettings(AlgorithmSettings):
    """The `[value_decomposition]` table of a recipe. The defaults are PyMARL's."""

    HAS_STATIC_SHAPES: ClassVar[bool] = False

    mixer: Literal["none", "sum", "qmix"] = "qmix"
    """The function that combines the agents' Q-values: "none" (IQL), "sum" (VDN) or "qmix"."""
    mixer_width: int = Field(32, ge=1, le=4096)
    """The number of units in the hidden layer of QMIX's mixer."""
    hypernetwork_width: int = Field(64, ge=1, le=4096)
    """The number of units in the hidden layer of each of QMIX's hypernetworks."""
    mixer_reads: list[str] | None = Field(None, min_length=1)
    """The observations that condition QMIX's mixer.

    The default is the team-level observations, or all if there are none.
    """
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount factor for one unit of game time."""
    td_lambda: float = Field(0, ge=0, le=1)
    """The lambda of the targets: 0 gives one-step targets, and 1 gives Monte Carlo returns."""
    double_q: bool = True
    """Whether the trained network, and not the target network, selects the targets' actions."""
    reward_scale: float = Field(1, gt=0)
    """The factor that multiplies rewards."""
    dead_agent_values: bool = True
    """Whether dead agents have Q-values, as in PyMARL. If false, they cost no computation."""
    buffer: int = Field(5000, ge=1, le=10_000_000)
    """The replay buffer's capacity in episodes. Checkpoints include the buffer."""
    buffer_gigabytes: float = Field(8, gt=0)
    """The replay buffer's memory limit in GB.

    If `buffer` episodes exceed it, fewer are kept and a warning is logged.
    """
    observation_bits: Literal[8, 16, 32] = 16
    """The number of bits for each floating-point observation in the replay buffer.

    Values are quantized relative to the largest of their step.
    """
    save_final_buffer: bool = True
    """Whether the last checkpoint includes the buffer. If false, an extended run refills it."""
    minibatch: int = Field(32, ge=1, le=100_000)
    """The number of episodes in each gradient step."""
    episodes_per_step: float = Field(1, ge=0.01)
    """The number of collected episodes for each gradient step."""
    target_interval: int = Field(200, ge=1)
    """The number of collected episodes between copies to the target networks."""
    initial_epsilon: float = Field(1, ge=0, le=1)
    """The initial probability that an agent takes a uniformly random legal action."""
    final_epsilon: float = Field(0.05, ge=0, le=1)
    """The probability of a random action at the end of the linear decay."""
    epsilon_steps: int = Field(50_000, ge=1)
    """The number of env steps over which the probability of a random action decays."""

    @model_validator(mode="after")
    def _validate_minibatch(self) -> Self:
        if self.minibatch > self.buffer:
            raise ValueError(f"minibatch = {self.minibatch} exceeds buffer = {self.buffer}")
        return self

    def compute_epsilon(self, step_count: int) -> float:
        """Return the probability of a random action after `step_count` env steps."""
        fraction = min(1, step_count / self.epsilon_steps)
        return self.initial_epsilon + fraction * (self.final_epsilon - self.initial_epsilon)

    def count_minibatch_steps(self, rollout_step_count: int) -> int:
        """Return the env steps in a minibatch of typical episodes."""
        return self.minibatch * TYPICAL_EPISODE_STEPS

    def count_gradient_steps(self, rollout_step_count: int) -> int:
        """Return the number of gradient steps for a rollout of typical episodes."""
        return math.ceil(rollout_step_count / TYPICAL_EPISODE_STEPS / self.episodes_per_step)

    def estimate_replay_bytes(self, step_bytes: int) -> int:
        """Return the size of a buffer of typical episodes, up to its memory limit."""
        byte_count = self.buffer * TYPICAL_EPISODE_STEPS * step_bytes * self.observation_bits // 32
        return min(byte_count, self.max_buffer_bytes)

    @property
    def max_buffer_bytes(self) -> int:
        """`buffer_gigabytes` in bytes."""
        return int(self.buffer_gigabytes * 1e9)
