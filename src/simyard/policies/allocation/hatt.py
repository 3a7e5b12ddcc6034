"""HATT: attention over teammates and over tasks, and one decoder that scores every slot."""

from collections.abc import Callable
from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from simyard.nn.attention import Addends, Attention, AttentionOutput, MemberEncoder
from simyard.nn.distributions import MASKED_LOGIT
from simyard.nn.linear import LinearReluStack, make_linear
from simyard.nn.packing import PackedBatch, pack_members
from simyard.nn.set_decoder import Decoder, MemberInputs
from simyard.policies.allocation.base import AllocationObs, AllocationPolicy, AllocationSettings
from simyard.policies.base import POLICIES, Policy
from simyard.simulators.allocation import EDGE, PHYSICS, RESOURCE, Kind
from simyard.specs import EnvSpec

SpecialSlotMode = Literal["shared", "detached", "split_head", "typed", "clear_idle"]
# The slot kinds whose embedding includes their current members. `typed` learns a gate per kind.
COALITION_KINDS: dict[SpecialSlotMode, set[Kind]] = {
    "shared": set(Kind),
    "typed": set(Kind),
    "clear_idle": set(Kind) - {Kind.IDLE},
    "detached": {Kind.TASK},
    "split_head": {Kind.TASK},
}


@POLICIES.register("hatt")
class HattSettings(AllocationSettings):
    """The settings of `HattPolicy`."""

    heads: int = Field(4, ge=1, le=64)
    """The number of heads in each attention layer. It must divide the width."""
    decoder_inputs: list[Literal["raw", "physics", "taskattn"]] = Field(["raw", "taskattn"])
    """The decoder's inputs in addition to a slot's embedding and edge features.

    "raw" is the slot's observation row, "physics" its timing and payload features, and "taskattn"
    its attention weights.
    """
    context: list[Literal["resource", "setctx"]] = Field(["resource"])
    """The context inputs in addition to the agent's embedding.

    "resource" is the agent's supply and the team's demand, and "setctx" is the mean embedding of
    its legal slots.
    """
    special: SpecialSlotMode = "detached"
    """The encoding of the Explore, Resupply and Idle slots.

    With "shared" they aggregate their member agents as tasks do, with "clear_idle" all but Idle do,
    and with "detached" none does. "split_head" also gives them a separate decoder. "typed" gives
    each kind of slot a learned embedding and gate.
    """

    @model_validator(mode="after")
    def _validate_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"heads = {self.heads} must divide width = {self.width}")
        return self

    def build(self, spec: EnvSpec) -> Policy:
        """Build the policy, or raise OptionError if a required observation is missing."""
        return HattPolicy(spec, self)


class HattPolicy(AllocationPolicy):
    """The HATT actor. Its weights are independent of the number and order of agents and slots."""

    def __init__(self, spec: EnvSpec, settings: HattSettings) -> None:
        super().__init__(spec, settings)
        self._settings, width = settings, settings.width
        self.ego_encoder = LinearReluStack([self.ego_width, width], settings.leak)
        self.teammate_encoder = make_linear(spec.obs["others"].shape[-1], width)
        self.task_encoder = make_linear(self.task_width, width)
        self.agent_attention = Attention(width, settings.heads)
        self.task_attention = Attention(width, settings.heads)
        self.member_projection = make_linear(width, width, gain=0.3)
        self.has_coalition: Tensor  # bool, by kind
        has_coalition = torch.tensor([kind in COALITION_KINDS[settings.special] for kind in Kind])
        self.register_buffer("has_coalition", has_coalition, persistent=False)
        # Each kind has an encoding, and a gate logit for each unit of its members' embeddings.
        self.kind_embedding = (
            nn.Embedding(len(Kind), 2 * width) if settings.special == "typed" else None
        )
        if self.kind_embedding:
            nn.init.zeros_(self.kind_embedding.weight)

        inputs, context = settings.decoder_inputs, settings.context
        # The physics columns follow the edge columns, so each option is a prefix of the row.
        self._slot_input_width = (
            self.task_width if "raw" in inputs else (PHYSICS if "physics" in inputs else EDGE).stop
        )
        pair_width = self._slot_input_width + settings.heads * ("taskattn" in inputs)
        context_width = (
            width + RESOURCE.stop * ("resource" in context) + width * ("setctx" in context)
        )
        decoder_arguments = context_width, pair_width, width, settings.depth, settings.leak
        self.decoder = Decoder(*decoder_arguments)
        has_split_head = settings.special == "split_head"
        self.special_decoder = Decoder(*decoder_arguments) if has_split_head else None

    def compute_task_logits(
        self, obs: AllocationObs, apply_rnn: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Attend over teammates, then over tasks, and decode a logit for each slot."""
        settings = self._settings
        team = pack_members(obs.others.find_present_members())
        # int16 selects scalar code in TorchInductor, which is faster on short rows of bools.
        slots = pack_members(obs.legal | (obs.kinds.short() == Kind.TASK))
        slot_features = obs.tasks.pack_rows(slots)

        agent = self.ego_encoder(obs.ego)
        encoder = MemberEncoder(
            self.teammate_encoder.weight, self.teammate_encoder.bias, settings.leak
        )
        teammates = self.agent_attention(agent, obs.others.pack_rows(team), team, encoder)
        agent = agent + teammates.outputs
        coalitions = self._build_coalitions(teammates.embeddings, team, obs)
        tasks = self._attend_over_slots(agent, slot_features, slots, coalitions, obs)
        agent = apply_rnn(agent + tasks.outputs)

        context = [agent]
        if "resource" in settings.context:
            context.append(obs.ego[:, RESOURCE])
        if "setctx" in settings.context:
            legal_counts = obs.legal.sum(dim=1, keepdim=True).clamp(min=1)
            mean_weights = slots.pack_rows(obs.legal / legal_counts)
            context.append(slots.sum_segments(tasks.embeddings * mean_weights[:, None]))
        slot_inputs = MemberInputs(
            tasks.embeddings,
            slot_features[:, : self._slot_input_width],
            tasks.weights if "taskattn" in settings.decoder_inputs else tasks.weights[:, :0],
        )
        decoder_inputs = torch.cat(context, dim=1), slot_inputs, slots
        logits = self.decoder(*decoder_inputs)
        if self.special_decoder:
            is_task = slots.pack_rows(obs.kinds) == Kind.TASK
            logits = logits.where(is_task, self.special_decoder(*decoder_inputs))
        return slots.unpack_rows(logits, MASKED_LOGIT), agent

    def get_non_muon_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of all output layers and embeddings."""
        layers: list[nn.Module] = [self.decoder.output]
        if self.special_decoder:
            layers.append(self.special_decoder.output)
        if self.kind_embedding:
            layers.append(self.kind_embedding)
        weights = [weight for layer in layers for weight in layer.parameters()]
        return [*super().get_non_muon_parameters(), *weights]

    def _build_coalitions(
        self, teammate_embeddings: Tensor, team: PackedBatch, obs: AllocationObs
    ) -> Addends:
        """Return each teammate's contribution to the embedding of the slot that it is assigned."""
        assigned = obs.assigned.long()
        assigned_kinds = obs.kinds.gather(1, assigned.clamp(min=0)).long()
        contributions = self.member_projection(teammate_embeddings)
        if self.kind_embedding:
            _, gate_logits = self.kind_embedding.weight.chunk(2, dim=1)
            kind_codes = _encode_kinds(team.pack_rows(assigned_kinds))
            contributions = contributions * (kind_codes @ gate_logits.sigmoid())
        return Addends(contributions, team, assigned.where(self.has_coalition[assigned_kinds], -1))

    def _attend_over_slots(
        self,
        agent: Tensor,
        slot_features: Tensor,
        slots: PackedBatch,
        coalitions: Addends,
        obs: AllocationObs,
    ) -> AttentionOutput:
        """Embed each slot together with its coalition, and attend over the slots."""
        weight = self.task_encoder.weight
        if self.kind_embedding:
            # Adding a kind's encoding is a linear layer over the kind's one-hot code.
            encodings, _ = self.kind_embedding.weight.chunk(2, dim=1)
            weight = torch.cat([weight, encodings.T], dim=1)
            kind_codes = _encode_kinds(slots.pack_rows(obs.kinds))
            slot_features = torch.cat([slot_features, kind_codes], dim=1)
        encoder = MemberEncoder(weight, self.task_encoder.bias, self._settings.leak)
        results: AttentionOutput = self.task_attention(
            agent, slot_features, slots, encoder, coalitions
        )
        return results


def _encode_kinds(kinds: Tensor) -> Tensor:
    """Return the one-hot codes of `kinds`, without the host synchronization of `one_hot`."""
    return (kinds[:, None] == torch.arange(len(Kind), device=kinds.device)).float()
