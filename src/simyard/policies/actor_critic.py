"""Evaluate a single-agent policy's logits or value, computing only one where possible."""

from abc import abstractmethod

from torch import Tensor

from simyard.errors import OptionError
from simyard.nn.distributions import MaskedCategorical
from simyard.policies.base import HiddenState, Policy, PolicyInput, PolicyOutput
from simyard.policies.layers import build_categoricals
from simyard.specs import EnvSpec


class SeparateActorCritic(Policy):
    """A non-recurrent policy whose actor and critic share no parameters."""

    @abstractmethod
    def compute_logits(self, inputs: PolicyInput) -> dict[str, Tensor]:
        """Return unmasked logits by head, shaped [time, envs, agents, choices]."""

    @abstractmethod
    def compute_value(self, inputs: PolicyInput) -> Tensor:
        """Return the critic's values, shaped [time, envs, agents]."""

    def forward(self, inputs: PolicyInput, hidden_state: HiddenState) -> PolicyOutput:
        """Run both networks and return `hidden_state` unchanged."""
        return PolicyOutput(
            build_categoricals(self.compute_logits(inputs), inputs.masks),
            self.compute_value(inputs),
            hidden_state,
        )


def require_stateless_single_agent(spec: EnvSpec, policy: Policy, caller_name: str) -> None:
    """Raise OptionError unless there is one agent, one action head and no hidden state.

    `LazyPolicyOutput` assumes all three. `caller_name` appears in the error message.
    """
    if spec.agents != 1 or len(spec.heads) != 1:
        raise OptionError(
            f"{caller_name} needs one agent with one action head; {spec.env_id} with these"
            f" options has {spec.agents} with {len(spec.heads)}"
        )
    if policy.hidden_sizes:
        raise OptionError(f"{caller_name} needs a policy without memory")


class LazyPolicyOutput:
    """A stateless single-agent policy's outputs as flat rows, each computed on first use."""

    def __init__(self, policy: Policy, inputs: PolicyInput) -> None:
        self._policy, self._inputs = policy, inputs
        self._separate = policy if isinstance(policy, SeparateActorCritic) else None
        self._distribution: MaskedCategorical | None = None
        self._output: PolicyOutput | None = None

    @property
    def logits(self) -> Tensor:
        """The unmasked logits, shaped [rows, actions]."""
        if self._separate:
            (logits,) = self._separate.compute_logits(self._inputs).values()
        else:
            (distribution,) = self._get_full_output().distributions.values()
            assert isinstance(distribution, MaskedCategorical)
            logits = distribution.logits
        return logits.flatten(0, -2)

    @property
    def distribution(self) -> MaskedCategorical:
        """The action distribution, with the batch shape [rows]."""
        if self._distribution is None:
            (mask,) = self._inputs.masks.values()
            self._distribution = MaskedCategorical(self.logits, mask.flatten(0, -2))
        return self._distribution

    @property
    def value(self) -> Tensor:
        """The critic's values, shaped [rows]."""
        if self._separate:
            return self._separate.compute_value(self._inputs).flatten()
        return self._get_full_output().value.flatten()

    def _get_full_output(self) -> PolicyOutput:
        if self._output is None:
            self._output = self._policy.forward(self._inputs, {})
        return self._output
