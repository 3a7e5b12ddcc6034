"""The recurrent actor and critic of MAPPO (Yu et al., 2022), for battles."""

import torch
from pydantic import Field
from torch import Tensor, nn

from simyard.errors import OptionError
from simyard.nn.linear import LOGITS_GAIN, make_linear, make_output_linear
from simyard.nn.packing import PackedBatch, PaddedBatch, pack_members
from simyard.policies.action_heads import ActionHeads
from simyard.policies.base import (
    POLICIES,
    HiddenState,
    Policy,
    PolicyInput,
    PolicyOutput,
    PolicySettings,
)
from simyard.policies.layers import CRITIC_GRU_STATE, GRU_STATE, AgentGru
from simyard.specs import EnvSpec


@POLICIES.register("mappo_paper")
class MappoSettings(PolicySettings):
    """The settings of `MappoPolicy`."""

    width: int = Field(64, ge=1, le=8192)
    """The number of units in each hidden layer and in each GRU."""
    logits_gain: float = Field(LOGITS_GAIN, gt=0)
    """The scale of the initial weights of the actor's output layer."""

    def build(self, spec: EnvSpec) -> Policy:
        """Build the policy, or raise OptionError unless the env has the paper's observations."""
        if "agent_state" not in spec.obs or not spec.options.get("state_last_action"):
            raise OptionError(
                "policy.kind = mappo_paper needs a battle with obs_agent_state = true and"
                f" state_last_action = true, not {spec.env_id} with these options"
            )
        return MappoPolicy(spec, self)


class RecurrentTrunk(nn.Module):
    """Two ReLU layers and a GRU, with layer normalization on the input and after each."""

    def __init__(self, input_width: int, width: int, state_key: str) -> None:
        super().__init__()
        self.layers = nn.ModuleList([make_linear(input_width, width), make_linear(width, width)])
        self.norms = nn.ModuleList(nn.LayerNorm(size) for size in (input_width, *[width] * 3))
        self.rnn = AgentGru(width, width, state_key=state_key)
        for parameter in self.rnn.parameters():
            (nn.init.orthogonal_ if parameter.ndim > 1 else nn.init.zeros_)(parameter)

    def forward(
        self, features: Tensor, agents: PackedBatch, episode_start: Tensor, state: HiddenState
    ) -> tuple[Tensor, HiddenState]:
        """Map `features` [time, envs, agents, n] to a row for each of `agents`, and the state."""
        rows = self.norms[0](agents.pack_rows(features))
        for index, layer in enumerate(self.layers, start=1):
            rows = self.norms[index](layer(rows, negative_slope=0.0))
        rows, state = self.rnn(rows, agents, episode_start, state)
        return self.norms[-1](rows), state


class MappoPolicy(Policy):
    """A decentralized actor, and a critic over the agent-specific state with death masking."""

    obs_keys = ("agent", "state", "agent_state")
    predicts_dead_agent_values = True
    agent_ids: Tensor

    def __init__(self, spec: EnvSpec, settings: MappoSettings) -> None:
        super().__init__(spec)
        width, action_count = settings.width, spec.heads["action"]
        # The state ends with every agent's one-hot last action, and then with any time step.
        end = spec.obs["state"].shape[0] - spec.options["state_timestep_number"]
        self._last_action_columns = slice(end - spec.agents * action_count, end)
        self.hidden_sizes = dict.fromkeys([GRU_STATE, CRITIC_GRU_STATE], width)
        self.register_buffer("agent_ids", torch.eye(spec.agents), persistent=False)
        actor_width = spec.obs["agent"].shape[-1] + action_count + spec.agents
        self.actor = RecurrentTrunk(actor_width, width, GRU_STATE)
        self.heads = ActionHeads(width, spec, gain=settings.logits_gain)
        self.critic = RecurrentTrunk(spec.obs["agent_state"].shape[-1], width, CRITIC_GRU_STATE)
        self.value_layer = make_output_linear(width, 1, gain=1)

    def forward(self, inputs: PolicyInput, hidden_state: HiddenState) -> PolicyOutput:
        """Compute the distributions, every agent's value, and the next hidden state."""
        alive, starts, features = inputs.alive, inputs.episode_start, inputs.features
        agent_ids = self.agent_ids.expand(*alive.shape, -1)
        last_actions = features["state"][..., self._last_action_columns].reshape(*alive.shape, -1)
        actor_input = torch.cat([features["agent"], last_actions, agent_ids], dim=-1)
        living_agents = pack_members(alive)
        actor_rows, hidden_state = self.actor(actor_input, living_agents, starts, hidden_state)

        # Death masking: a dead agent's `agent_state` holds only its ID.
        critic_input = features["agent_state"]
        all_agents = PaddedBatch(torch.ones_like(alive))
        critic_rows, hidden_state = self.critic(critic_input, all_agents, starts, hidden_state)
        value = self.value_layer(critic_rows).view(alive.shape)
        distributions = self.heads(actor_rows, inputs.masks, living_agents)
        return PolicyOutput(distributions, value, hidden_state)

    def get_non_muon_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of the output layers."""
        return [*self.heads.parameters(), *self.value_layer.parameters()]
