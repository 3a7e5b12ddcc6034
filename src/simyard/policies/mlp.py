"""An MLP for any env, shared by all agents: IPPO, or MAPPO with a centralized critic."""

from pydantic import Field
from torch import nn

from simyard.nn.linear import LinearReluStack, make_output_linear
from simyard.nn.packing import pack_members
from simyard.policies.base import (
    POLICIES,
    HiddenState,
    Policy,
    PolicyInput,
    PolicyOutput,
    PolicySettings,
)
from simyard.policies.encoder import Encoder, select_agent_observations, validate_observation_names
from simyard.policies.layers import GRU_STATE, AgentGru, Heads, build_categoricals
from simyard.specs import EnvSpec


@POLICIES.register("mlp")
class MlpSettings(PolicySettings):
    """The settings of `MlpPolicy`."""

    width: int = Field(128, ge=1, le=8192)
    """The number of units in each hidden layer."""
    depth: int = Field(2, ge=1, le=32)
    """The number of shared hidden layers."""
    memory: int = Field(0, ge=0, le=8192)
    """The hidden size of a GRU over time after the shared layers. With 0, there is no GRU."""
    head_depth: int = Field(0, ge=0, le=32)
    """The number of additional hidden layers in each of the actor and the critic."""
    obs_keys: list[str] | None = None
    """The actor's observations. The default is all per-agent observations."""
    critic_reads: list[str] | None = Field(None, min_length=1)
    """If set, the critic is a separate, non-recurrent network over these observations."""

    def build(self, spec: EnvSpec) -> Policy:
        """Build the policy, or raise OptionError for an unknown observation name."""
        validate_observation_names("critic_reads", self.critic_reads, spec.obs)
        return MlpPolicy(spec, self)


class MlpPolicy(Policy):
    """An MLP actor-critic with an optional GRU and an optional centralized critic."""

    def __init__(self, spec: EnvSpec, settings: MlpSettings) -> None:
        super().__init__(spec)
        actor_keys = select_agent_observations(spec, settings.obs_keys)
        critic_reads = settings.critic_reads
        self.obs_keys = tuple(dict.fromkeys([*actor_keys, *(critic_reads or ())]))
        self.hidden_sizes = {GRU_STATE: settings.memory} if settings.memory else {}
        width = settings.width
        self.encoder = Encoder(spec, actor_keys, width)
        self.trunk = LinearReluStack([width] * settings.depth)
        self.rnn = (
            AgentGru(width, settings.memory, has_relu_inputs=True) if settings.memory else None
        )
        actor_widths = [settings.memory or width, *[width] * settings.head_depth]
        self.actor = LinearReluStack(actor_widths)
        self.heads = Heads(actor_widths[-1], spec.heads)
        self.critic_encoder = Encoder(spec, critic_reads, width) if critic_reads else None
        self.critic = None
        if critic_reads or settings.head_depth:
            critic_widths = (
                [width] * (settings.depth + settings.head_depth) if critic_reads else actor_widths
            )
            self.critic = nn.Sequential(
                LinearReluStack(critic_widths), make_output_linear(width, 1, gain=1)
            )

    def forward(self, inputs: PolicyInput, hidden_state: HiddenState) -> PolicyOutput:
        """Compute the distributions, the values and the hidden state after the last step."""
        packed_agents = pack_members(inputs.alive)
        hidden = self.trunk(self.encoder(inputs, packed_agents))
        if self.rnn:
            hidden, hidden_state = self.rnn(
                hidden, packed_agents, inputs.episode_start, hidden_state
            )
        logits, value = self.heads(self.actor(hidden), packed_agents)
        if self.critic:
            critic_inputs = (
                self.critic_encoder(inputs, packed_agents) if self.critic_encoder else hidden
            )
            value = packed_agents.unpack_rows(self.critic(critic_inputs))[..., 0]
        return PolicyOutput(build_categoricals(logits, inputs.masks), value, hidden_state)

    def get_non_muon_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of the output layers."""
        return [*self.heads.parameters(), *(self.critic[-1].parameters() if self.critic else ())]
