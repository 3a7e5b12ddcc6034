"""The base of HATT and its flat baseline: the centralized critic, the GRU and the gate.

These policies read the observations of simyard.simulators.allocation. Few agents have more than
one legal action in a step, so everything but the critic runs only on those agents' rows.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from simyard.errors import OptionError
from simyard.nn.distributions import MaskedCategorical
from simyard.nn.linear import make_linear
from simyard.nn.packing import PackedBatch, pack_members
from simyard.policies.allocation.agent_table import AgentTable
from simyard.policies.allocation.central_critic import CentralCritic
from simyard.policies.allocation.gate import Gate, compute_gate_logits, compute_soft_gate_log_probs
from simyard.policies.base import (
    ActionEvaluation,
    ActionSample,
    HeadMasks,
    HiddenState,
    Policy,
    PolicyInput,
    PolicyOutput,
    PolicySettings,
    compute_log_prob,
    evaluate_output,
    select_actions,
)
from simyard.policies.encoder import validate_observation_names
from simyard.policies.layers import GRU_STATE, AgentGru, build_categoricals
from simyard.specs import EnvSpec

REQUIRED_OBSERVATIONS = ("ego", "others", "tasks", "kinds", "assigned")
OPTIONAL_OBSERVATIONS = ("reconfiguration", "may_keep")


class AllocationSettings(PolicySettings):
    """The settings that all allocation policies share."""

    width: int = Field(32, ge=1, le=4096)
    """The number of units in each hidden layer."""
    depth: int = Field(2, ge=1, le=16)
    """The number of hidden layers in the decoder."""
    leak: float = Field(0, ge=0, lt=1)
    """The negative slope of the actor's ReLUs. At 0, dead units cannot recover."""
    memory: int = Field(0, ge=0, le=4096)
    """The hidden size of a GRU over each agent's decisions. With 0, there is no GRU."""
    critic_reads: list[str] = Field(["state", "ego"], min_length=1)
    """The observations that are the centralized critic's input."""
    critic_width: int = Field(128, ge=1, le=4096)
    """The number of units in each of the critic's two hidden layers."""


class AllocationObs(NamedTuple):
    """The observations of the agents that have more than one legal action."""

    ego: Tensor  # [agents, n], with `reconfiguration` if the env has it
    others: AgentTable  # [agents, team, n]
    tasks: AgentTable  # [agents, slots, n]
    kinds: Tensor  # [agents, slots]
    assigned: Tensor  # [agents, team]: each teammate's slot, or -1
    legal: Tensor  # bool [agents, slots]


class AllocationPolicy(Policy):
    """A task allocation policy. A subclass supplies the network that scores task slots."""

    def __init__(self, spec: EnvSpec, settings: AllocationSettings) -> None:
        super().__init__(spec)
        missing = [name for name in REQUIRED_OBSERVATIONS if name not in spec.obs]
        if missing:
            raise OptionError(
                f"a {settings.kind} policy needs the observations "
                f"{', '.join(REQUIRED_OBSERVATIONS)}, and {spec.env_id} has no {missing[0]!r}"
            )
        validate_observation_names("critic_reads", settings.critic_reads, spec.obs)
        optional = [name for name in OPTIONAL_OBSERVATIONS if name in spec.obs]
        self.obs_keys = tuple(
            dict.fromkeys([*REQUIRED_OBSERVATIONS, *optional, *settings.critic_reads])
        )
        self.hidden_sizes = {GRU_STATE: settings.memory} if settings.memory else {}
        width = settings.width
        self._fields = spec.obs
        self._ego_obs_names = [name for name in ("ego", "reconfiguration") if name in spec.obs]
        self.ego_width = sum(spec.obs[name].shape[-1] for name in self._ego_obs_names)
        self.task_width = spec.obs["tasks"].shape[-1]

        self.critic = CentralCritic(spec, settings.critic_reads, width, settings.critic_width)
        self.rnn = AgentGru(width, settings.memory) if settings.memory else None
        self.rnn_projection = (
            make_linear(settings.memory, width, gain=1) if settings.memory else None
        )
        has_gate = "gate" in spec.heads or "may_keep" in spec.obs
        self.gate = (
            Gate(width + self.ego_width + self.task_width, width, settings.leak)
            if has_gate
            else None
        )

    @abstractmethod
    def compute_task_logits(
        self, obs: AllocationObs, apply_rnn: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the task logits and the agents' context, shaped [agents, width].

        An implementation must pass the context through `apply_rnn` once.
        """

    def get_non_muon_parameters(self) -> list[nn.Parameter]:
        """Return the output layer parameters of the critic and the gate."""
        return [
            *self.critic.output.parameters(),
            *(self.gate.output.parameters() if self.gate else ()),
        ]

    def forward(self, inputs: PolicyInput, hidden_state: HiddenState) -> PolicyOutput:
        """Compute the output. Agents with only one legal action get zero logits."""
        deciding_agents, logits, value, hidden_state = self._forward_deciding_agents(
            inputs, hidden_state
        )
        logits = {head: deciding_agents.unpack_rows(rows) for head, rows in logits.items()}
        return PolicyOutput(build_categoricals(logits, inputs.masks), value, hidden_state)

    def act(
        self, inputs: PolicyInput, hidden_state: HiddenState, noise: Tensor | None
    ) -> ActionSample:
        """Select actions. An agent with one legal action takes it, with a log-probability of 0."""
        deciding_agents, output = self._compute_packed_output(inputs, hidden_state)
        packed_noise = None if noise is None else deciding_agents.pack_rows(noise)
        packed_actions = select_actions(output.distributions, packed_noise)
        log_prob = compute_log_prob(
            output.distributions, packed_actions, _get_head_masks(packed_actions)
        )
        actions = {
            head: deciding_agents.unpack_rows(packed_actions[head], mask.byte().argmax(dim=-1))
            for head, mask in inputs.masks.items()
        }
        return ActionSample(
            actions, deciding_agents.unpack_rows(log_prob), output.value, output.hidden_state
        )

    def evaluate_actions(
        self, inputs: PolicyInput, hidden_state: HiddenState, actions: Mapping[str, Tensor]
    ) -> ActionEvaluation:
        """Evaluate `actions`. Forced actions have a log-probability and an entropy of 0."""
        deciding_agents, output = self._compute_packed_output(inputs, hidden_state)
        packed_actions = {
            head: deciding_agents.pack_rows(tensor) for head, tensor in actions.items()
        }
        packed = evaluate_output(output, packed_actions, _get_head_masks(packed_actions))
        return ActionEvaluation(
            deciding_agents.unpack_rows(packed.log_prob),
            deciding_agents.unpack_rows(packed.entropy),
            output.value,
        )

    def _compute_packed_output(
        self, inputs: PolicyInput, hidden_state: HiddenState
    ) -> tuple[PackedBatch, PolicyOutput]:
        """Return the deciding agents, and an output whose distributions have a row for each."""
        deciding_agents, logits, value, hidden_state = self._forward_deciding_agents(
            inputs, hidden_state
        )
        masks = {head: deciding_agents.pack_rows(mask) for head, mask in inputs.masks.items()}
        return deciding_agents, PolicyOutput(build_categoricals(logits, masks), value, hidden_state)

    def _forward_deciding_agents(
        self, inputs: PolicyInput, hidden_state: HiddenState
    ) -> tuple[PackedBatch, dict[str, Tensor], Tensor, HiddenState]:
        """Run the actor on the agents that have more than one legal action.

        Return those agents, their logits shaped [rows, choices], and all agents' values and state.
        """
        legal_counts = [_count_legal_actions(mask) for mask in inputs.masks.values()]
        deciding_agents = pack_members(torch.stack(legal_counts).amax(dim=0) > 1)

        def pack_observation(name: str) -> Tensor:
            field, array = self._fields[name], inputs.features[name]
            if field.per_agent:
                return deciding_agents.pack_rows(array)
            return deciding_agents.broadcast_to_rows(array.flatten(0, 1))

        def apply_rnn(context: Tensor) -> Tensor:
            nonlocal hidden_state
            if self.rnn and self.rnn_projection:
                gru_states, hidden_state = self.rnn(
                    context, deciding_agents, inputs.episode_start, hidden_state
                )
                context = context + self.rnn_projection(gru_states)
            return context

        ego = torch.cat([pack_observation(name) for name in self._ego_obs_names], dim=1)
        obs = AllocationObs(
            ego,
            AgentTable(inputs.features["others"], deciding_agents),
            AgentTable(inputs.features["tasks"], deciding_agents),
            pack_observation("kinds"),
            pack_observation("assigned"),
            deciding_agents.pack_rows(inputs.masks["task"]),
        )
        task_logits, context = self.compute_task_logits(obs, apply_rnn)
        logits = {"task": task_logits}
        if self.gate:
            task_log_probs = MaskedCategorical(task_logits, obs.legal).log_probs
            slots = torch.arange(task_logits.shape[1], device=task_logits.device)
            current_slots = deciding_agents.pack_rows(inputs.features["assigned"]).long()
            is_current = current_slots[:, None] == slots
            current_features = obs.tasks.select_member(current_slots.clamp(min=0))
            gate_inputs = torch.cat([context, ego, current_features], dim=1)
            open_logit = self.gate(gate_inputs, is_current, task_log_probs)
            if "gate" in inputs.masks:
                logits["gate"] = compute_gate_logits(open_logit)
            else:
                logits["task"] = compute_soft_gate_log_probs(
                    open_logit, task_log_probs, is_current, pack_observation("may_keep")[:, None]
                )
        value = self.critic(inputs.features).expand(inputs.alive.shape)
        return deciding_agents, logits, value, hidden_state


def _count_legal_actions(mask: Tensor) -> Tensor:
    if torch.compiler.is_exporting():  # ONNX has no bit casts, and no sums of int16
        return mask.long().sum(-1)
    return mask.view(torch.uint8).sum(-1, dtype=torch.int16)


def _get_head_masks(actions: Mapping[str, Tensor]) -> HeadMasks:
    """Mask out the task head wherever the gate stays closed."""
    # When the gate must open, that is its only legal action, so its own term is already zero.
    return {"task": actions["gate"] == 1} if "gate" in actions else {}
