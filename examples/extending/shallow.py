"""An example plug-in file: a policy with one hidden layer over one observation."""

import math

from pydantic import Field

from simyard.errors import OptionError, format_unknown_name
from simyard.nn.linear import make_linear
from simyard.policies import (
    POLICIES,
    HiddenState,
    Policy,
    PolicyInput,
    PolicyOutput,
    PolicySettings,
)
from simyard.policies.layers import Heads, build_categoricals
from simyard.specs import EnvSpec


@POLICIES.register("shallow")
class ShallowSettings(PolicySettings):
    """The settings of the policy kind "shallow"."""

    reads: str = "places"
    """The name of the observation that is the policy's input."""
    width: int = Field(32, ge=1, le=8192)
    """Units in the hidden layer."""

    def build(self, spec: EnvSpec) -> Policy:
        """Build the policy, or raise OptionError if `reads` is not a per-agent observation."""
        obs_names = [name for name, field in spec.obs.items() if field.per_agent]
        if self.reads not in obs_names:
            raise OptionError(
                f"policy.reads: {format_unknown_name('observation', self.reads, obs_names)}"
            )
        return Shallow(spec, self)


class Shallow(Policy):
    """A feed-forward policy that all agents share."""

    def __init__(self, spec: EnvSpec, settings: ShallowSettings) -> None:
        super().__init__(spec)
        self.obs_keys = (settings.reads,)  # rollouts store only these observations
        self.hidden = make_linear(math.prod(spec.obs[settings.reads].shape[1:]), settings.width)
        self.heads = Heads(settings.width, spec.heads)

    def forward(self, inputs: PolicyInput, hidden_state: HiddenState) -> PolicyOutput:
        """Return the action distributions and the values, and `hidden_state` unchanged."""
        obs = inputs.features[self.obs_keys[0]].flatten(3).float()  # [time, envs, agents, values]
        logits, value = self.heads(self.hidden(obs).tanh())
        return PolicyOutput(build_categoricals(logits, inputs.masks), value, hidden_state)
