"""The policy interface. What only some policies need is in `simyard.policies.protocols`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from simyard.config.settings import Settings
from simyard.nn.distributions import Distribution
from simyard.nn.tensor_tree import map_tensors
from simyard.plugins import POLICY_GROUP
from simyard.registry import Registry, require_subclass
from simyard.specs import Array, EnvSpec

type HiddenState = dict[str, Tensor]
"""The state that a policy carries between steps. Each tensor is shaped [envs, agents, size]."""


@dataclass(frozen=True)
class PolicyInput:
    """A policy's inputs for consecutive time steps."""

    features: dict[str, Tensor]
    """The observations and the outputs of `preprocess_obs` by name, shaped [time, envs, ...]."""
    masks: dict[str, Tensor]
    """The legal actions by head, bool [time, envs, agents, choices]."""
    alive: Tensor
    """Whether each agent is alive, bool [time, envs, agents]."""
    episode_start: Tensor
    """Whether the hidden state must be zeroed before the step, bool [time, envs]."""

    def map(self, transform: Callable[[Tensor], Tensor]) -> Self:
        """Return a copy with `transform` applied to every tensor."""
        return map_tensors(transform, self)


class PolicyOutput(NamedTuple):
    """The result of a policy's forward pass."""

    distributions: dict[str, Distribution]
    """The distribution of each action head, with the batch shape [time, envs, agents]."""
    value: Tensor
    """The value estimates, float32 [time, envs, agents]."""
    hidden_state: HiddenState
    """The hidden state after the last step."""


class ActionSample(NamedTuple):
    """Selected actions, with their log-probabilities, the values and the next hidden state."""

    actions: dict[str, Tensor]  # by head: int64 [time, envs, agents], or a control's float32 rows
    log_prob: Tensor  # [time, envs, agents], summed over the heads that have an effect
    value: Tensor
    hidden_state: HiddenState


class ActionEvaluation(NamedTuple):
    """The evaluation of given actions. Every tensor is shaped [time, envs, agents]."""

    log_prob: Tensor
    entropy: Tensor
    value: Tensor
    win_logit: Tensor | None = None  # only from a policy that is a `WinPredictor`
    auxiliary_loss: Tensor | None = None  # already weighted; it is averaged over living agents


class Policy(nn.Module, ABC):
    """The base class of all policy networks. A subclass needs to define only `forward`.

    Training may compile `act` and `evaluate_actions`, or replay them as CUDA graphs. So they must
    keep no state in attributes, and must not branch on a tensor's values or convert one to NumPy.
    """

    obs_keys: tuple[str, ...] = ()
    """The observations that `forward` takes without preprocessing."""
    hidden_sizes: Mapping[str, int] = MappingProxyType({})
    """The size per agent of each entry of the hidden state."""

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        self.agent_count = spec.agents
        """The number of agents in one env."""
        control_sizes = [math.prod(control.shape[1:]) for control in spec.controls]
        self.noise_size = len(spec.heads) + sum(control_sizes)
        """The number of uniform random values that sampling one agent's action takes."""

    @abstractmethod
    def forward(self, inputs: PolicyInput, hidden_state: HiddenState) -> PolicyOutput:
        """Compute the action distributions, the values and the hidden state after the last step."""

    def act(
        self, inputs: PolicyInput, hidden_state: HiddenState, noise: Tensor | None
    ) -> ActionSample:
        """Sample actions, or select the most probable ones if `noise` is None.

        `noise` is uniform in [0, 1) and shaped [time, envs, agents, noise_size].
        """
        distributions, value, hidden_state = self.forward(inputs, hidden_state)
        actions = select_actions(distributions, noise)
        return ActionSample(actions, compute_log_prob(distributions, actions), value, hidden_state)

    def evaluate_actions(
        self, inputs: PolicyInput, hidden_state: HiddenState, actions: Mapping[str, Tensor]
    ) -> ActionEvaluation:
        """Compute the log-probabilities of `actions`, the entropies and the values."""
        return evaluate_output(self.forward(inputs, hidden_state), actions)

    def preprocess_obs(self, obs: Mapping[str, Array]) -> dict[str, Array]:
        """Compute parameter-free features, shaped [envs, ...], once per step, not per epoch."""
        return {}

    def create_hidden_state(self, env_count: int) -> HiddenState:
        """Return the hidden state at the start of an episode, on the policy's device."""
        parameter = next(self.parameters())
        return {
            name: parameter.new_zeros(env_count, self.agent_count, size)
            for name, size in self.hidden_sizes.items()
        }


class PolicySettings(Settings, ABC):
    """The settings of one kind of policy. A subclass registers itself in POLICIES."""

    EVAL_OVERRIDES: ClassVar[type[Settings]] = Settings
    """The settings that `simyard eval --set` can override in a trained policy."""

    kind: str
    """The network architecture, as the name of a registered policy, such as "mlp"."""
    bfloat16: bool | None = None
    """Whether hidden layers train in bfloat16 on hardware that supports it.

    The default is true on a GPU only.
    """

    @abstractmethod
    def build(self, spec: EnvSpec) -> Policy:
        """Build the policy for `spec`, or raise OptionError if the env is unsupported."""


POLICIES = Registry[type[PolicySettings]](
    "kind", "simyard.policies", POLICY_GROUP, partial(require_subclass, PolicySettings)
)
"""The settings class of each kind of policy, by the name that recipes and checkpoints store."""

type HeadMasks = Mapping[str, Tensor]
"""For each head that has an effect only with some actions, a bool tensor of where it has one."""


def select_actions(
    distributions: Mapping[str, Distribution], noise: Tensor | None = None
) -> dict[str, Tensor]:
    """Sample each head from its own columns of `noise`, or take its mode if `noise` is None."""
    if noise is None:
        return {head: distribution.mode() for head, distribution in distributions.items()}
    actions, start = {}, 0
    for head, distribution in distributions.items():
        actions[head] = distribution.sample(noise.narrow(-1, start, distribution.noise_size))
        start += distribution.noise_size
    return actions


def compute_log_prob(
    distributions: Mapping[str, Distribution],
    actions: Mapping[str, Tensor],
    head_masks: HeadMasks | None = None,
) -> Tensor:
    """Return the joint log-probability of `actions`, over the heads that have an effect."""
    terms = {head: distributions[head].log_prob(actions[head]) for head in distributions}
    return _sum_head_terms(terms, head_masks or {})


def evaluate_output(
    output: PolicyOutput, actions: Mapping[str, Tensor], head_masks: HeadMasks | None = None
) -> ActionEvaluation:
    """Evaluate `actions` under the distributions of `output`."""
    entropies = {head: output.distributions[head].entropy() for head in output.distributions}
    return ActionEvaluation(
        compute_log_prob(output.distributions, actions, head_masks),
        _sum_head_terms(entropies, head_masks or {}),
        output.value,
    )


def draw_noise(
    policy: Policy, inputs: PolicyInput, generator: torch.Generator | None
) -> Tensor | None:
    """Draw the `noise` argument of `policy.act`, or return None for greedy actions."""
    if generator is None:
        return None
    shape = (*inputs.alive.shape, policy.noise_size)
    return torch.rand(shape, generator=generator, device=generator.device)


def _sum_head_terms(terms: Mapping[str, Tensor], head_masks: HeadMasks) -> Tensor:
    first, *others = [
        term * head_masks[head] if head in head_masks else term for head, term in terms.items()
    ]
    return sum(others, first)
