"""BiCNet as a shared actor-critic, whose heads read an agent's encoding and received messages."""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from simyard.config.settings import Settings
from simyard.errors import OptionError
from simyard.nn.packing import PackedBatch, pack_members
from simyard.policies.base import (
    POLICIES,
    HiddenState,
    Policy,
    PolicyInput,
    PolicyOutput,
    PolicySettings,
    select_actions,
)
from simyard.policies.bicnet import relay_metrics
from simyard.policies.bicnet.communication import COMMUNICATION_LAYERS, BidirectionalGruLayer
from simyard.policies.bicnet.message_faults import CUT, INTACT, MessageFaults
from simyard.policies.encoder import Encoder, GroupedLinear, select_agent_observations
from simyard.policies.layers import (
    GRU_STATE,
    AgentGru,
    Heads,
    build_categoricals,
    split_head_outputs,
)
from simyard.specs import EnvSpec

ROLE = "role"  # The observation that `sharing = "by_role"` requires, shaped [agents].
DELAY_QUEUE = "delay_queue_"  # Followed by a layer's index, the key of its delayed messages.
FAULT_SEED_MASK = 0x5BD1E995


@POLICIES.register("bicnet")
class BicnetSettings(PolicySettings):
    """The settings of `BicnetPolicy`."""

    EVAL_OVERRIDES: ClassVar[type[Settings]] = MessageFaults

    width: int = Field(128, ge=1, le=8192)
    """The width of each agent's observation encoding."""
    links: Literal["bidirectional", "mean", "full"] = "bidirectional"
    """The communication layer.

    "bidirectional" is BiCNet's GRU across the agents, "mean" is CommNet's mean of the other agents,
    and "full" has separate weights for every pair.
    """
    message_width: int = Field(64, ge=1, le=2048)
    """The width of a message in one direction."""
    layers: int = Field(1, ge=1, le=8)
    """The number of communication rounds. Each after the first has a residual connection."""
    sharing: Literal["all", "by_role", "none"] = "all"
    """The agents that share an encoder and heads. All agents share the communication layers."""
    memory: int = Field(0, ge=0, le=8192)
    """The hidden size of a GRU over time that follows the encoder. With 0, there is no GRU."""
    obs_keys: list[str] | None = None
    """The policy's observations. The default is all per-agent observations."""

    def build(self, spec: EnvSpec) -> Policy:
        """Build the policy, or raise OptionError if a required observation is missing."""
        if self.sharing == "by_role" and ROLE not in spec.obs:
            raise OptionError(
                f"policy.sharing = by_role needs the observation {ROLE!r}, which {spec.env_id}"
                " does not give; a battle gives it with the option obs_roles"
            )
        return BicnetPolicy(spec, self)


class BicnetPolicy(Policy):
    """A communicating actor-critic."""

    METRIC_DEFINITIONS = relay_metrics.METRICS

    def __init__(self, spec: EnvSpec, settings: BicnetSettings) -> None:
        super().__init__(spec)
        actor_keys = select_agent_observations(spec, settings.obs_keys)
        self.obs_keys = (
            *actor_keys,
            *(name for name in (ROLE, relay_metrics.ENGAGEMENT) if name in spec.obs),
        )
        self._settings, self._faults = settings, INTACT
        self._fault_generator = torch.Generator()
        self.hidden_sizes = {GRU_STATE: settings.memory} if settings.memory else {}
        group_count = {"all": 1, "none": spec.agents}.get(settings.sharing)
        group_count = group_count or int(spec.obs[ROLE].high) + 1
        width, context_width = settings.memory or settings.width, 2 * settings.message_width
        self.encoder = Encoder(spec, actor_keys, settings.width, group_count)
        self.rnn = (
            AgentGru(settings.width, settings.memory, has_relu_inputs=True)
            if settings.memory
            else None
        )
        self._communication_layers = [
            COMMUNICATION_LAYERS[settings.links](input_width, settings.message_width, spec.agents)
            for input_width in [width, *[context_width] * (settings.layers - 1)]
        ]
        if isinstance(self._communication_layers[0], BidirectionalGruLayer):
            self._communication_layers[0].gru.has_relu_inputs = self.rnn is None
        self.communication_layers = nn.ModuleList(self._communication_layers)
        self._choices = spec.heads
        self.heads = GroupedLinear(
            group_count, lambda: Heads(width + context_width, spec.heads).layer
        )

    def apply_eval_overrides(self, eval_overrides: Settings) -> None:
        """Set the message faults, and add any delayed messages to the hidden state."""
        assert isinstance(eval_overrides, MessageFaults)
        self._faults = eval_overrides
        if eval_overrides.message_delay:
            self.hidden_sizes = {**self.hidden_sizes} | {
                f"{DELAY_QUEUE}{index}": eval_overrides.message_delay * layer.message_width
                for index, layer in enumerate(self._communication_layers)
            }

    def seed_eval_overrides(self, seed: int) -> None:
        """Seed the message drops and shuffles, independently of the action noise."""
        self._fault_generator.manual_seed(seed ^ FAULT_SEED_MASK)

    def forward(self, inputs: PolicyInput, hidden_state: HiddenState) -> PolicyOutput:
        """Compute the output under the current message faults."""
        return self._forward_with_faults(inputs, hidden_state, self._faults)[0]

    def compute_messages(self, inputs: PolicyInput, hidden_state: HiddenState) -> Tensor:
        """Return the last round's messages, shaped [time, envs, agents, n]."""
        _, packed_agents, messages = self._forward_with_faults(inputs, hidden_state, self._faults)
        return packed_agents.unpack_rows(messages)

    def compute_diagnostics(
        self, inputs: PolicyInput, hidden_state: HiddenState
    ) -> dict[str, Tensor]:
        """Compute the message variance and, if the env reports engagement, the relay metrics."""
        output, packed_agents, packed_messages = self._forward_with_faults(
            inputs, hidden_state, INTACT
        )
        messages = packed_agents.unpack_rows(packed_messages)
        metrics = relay_metrics.compute_message_variance(inputs, messages)
        if relay_metrics.ENGAGEMENT in inputs.features:
            cut_output = self._forward_with_faults(inputs, hidden_state, CUT)[0]
            actions = select_actions(output.distributions)
            cut_actions = select_actions(cut_output.distributions)
            changed = torch.stack([actions[head] != cut_actions[head] for head in actions]).any(0)
            metrics |= relay_metrics.compute_message_change(inputs, messages)
            metrics["blind_reliance"] = relay_metrics.compute_blind_reliance(inputs, changed)
        return metrics

    def get_non_muon_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of the heads."""
        return list(self.heads.parameters())

    def _forward_with_faults(
        self, inputs: PolicyInput, hidden_state: HiddenState, faults: MessageFaults
    ) -> tuple[PolicyOutput, PackedBatch, Tensor]:
        """Return the output, the row packing, and the last round's packed messages."""
        packed_agents = pack_members(inputs.alive)
        group_indices = self._get_group_indices(inputs, packed_agents)
        encoding = self.encoder(inputs, packed_agents, group_indices)
        if self.rnn:
            encoding, hidden_state = self.rnn(
                encoding, packed_agents, inputs.episode_start, hidden_state
            )
        context = encoding
        for index, layer in enumerate(self._communication_layers):
            queue_key = f"{DELAY_QUEUE}{index}"
            communication, delay_queue = faults.communicate(
                layer, context, packed_agents, hidden_state.get(queue_key), self._fault_generator
            )
            context = context + communication.context if index else communication.context
            if delay_queue is not None:
                hidden_state = hidden_state | {queue_key: delay_queue}
        outputs = packed_agents.unpack_rows(
            self.heads(torch.cat([encoding, context], dim=1), group_indices)
        )
        logits, value = split_head_outputs(outputs, self._choices)
        output = PolicyOutput(build_categoricals(logits, inputs.masks), value, hidden_state)
        return output, packed_agents, communication.messages

    def _get_group_indices(self, inputs: PolicyInput, packed_agents: PackedBatch) -> Tensor | None:
        if self._settings.sharing == "by_role":
            return packed_agents.pack_rows(inputs.features[ROLE])
        return packed_agents.member_indices if self._settings.sharing == "none" else None
