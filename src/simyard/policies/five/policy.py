"""The OpenAI Five network of August 2018, for moba/5v5. See docs/reference/models.md."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from simyard.actors.base import StepAnnotation
from simyard.errors import OptionError
from simyard.nn.distributions import MaskedCategorical
from simyard.nn.linear import LOGITS_GAIN, make_linear, make_output_linear
from simyard.nn.lstm import run_lstm
from simyard.policies.base import (
    POLICIES,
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
from simyard.policies.five.encoder import OBSERVATION_NAMES, ObservationEncoder, Widths
from simyard.policies.layers import Heads, build_categoricals
from simyard.policies.protocols import AllReduceMean
from simyard.simulators.moba.match import (
    ACTIONS,
    ACTIONS_BY_HEAD,
    GROUPS,
    POINTS_PER_CELL,
    TEAM_SIZE,
    UNIT,
)
from simyard.specs import EnvSpec

WIDTHS = {
    "paper": Widths(channels=32, member=128, unit=256, key=128, fuser=2048, fused=512, core=2048),
    "small": Widths(channels=8, member=16, unit=32, key=16, fuser=96, fused=24, core=96),
}
ACTION, TARGET, WIN = "action", "target", "win"
LSTM_STATE = "lstm"  # the hidden state's key; the output is followed by the cell


@POLICIES.register("five")
class FiveSettings(PolicySettings):
    """The settings of `FivePolicy`."""

    widths: Literal["paper", "small"] = "small"
    """The layer widths: the published model's, or smaller ones for a CPU."""
    fuser: bool = True
    """Whether a slice of each hero's features is max-pooled over its team."""

    def build(self, spec: EnvSpec) -> Policy:
        """Build the policy, or raise OptionError if the env is not one side of moba/5v5."""
        if not spec.obs.keys() >= set(OBSERVATION_NAMES) or spec.agents != TEAM_SIZE:
            raise OptionError(f"the Five model plays one side of moba/5v5, not {spec.env_id}")
        widths = WIDTHS[self.widths]
        return FivePolicy(spec, widths if self.fuser else widths._replace(fused=0))


class TrunkOutput(NamedTuple):
    """The outputs that do not depend on the selected action."""

    output: PolicyOutput  # without the target's distribution
    win_logit: Tensor  # [time, envs, agents]
    query: Tensor  # [heroes, key]
    keys: list[Tensor]  # for each unit group: [heroes, units, key]


class FivePolicy(Policy):
    """An LSTM policy that selects an action type, then a target conditioned on that type."""

    obs_keys = OBSERVATION_NAMES
    predicts_win = True

    def __init__(self, spec: EnvSpec, widths: Widths) -> None:
        super().__init__(spec)
        self.widths, self.hidden_sizes = widths, {LSTM_STATE: 2 * widths.core}
        self.encoder = ObservationEncoder(spec, widths)
        self.hero_fusion = make_linear(self.encoder.hero_width, widths.fuser, gain=1)
        self.team_fusion = make_linear(self.encoder.team_width, widths.fuser, gain=0.5)
        self.lstm = nn.LSTM(widths.fuser, widths.core)
        untargeted_heads = {head: choices for head, choices in spec.heads.items() if head != TARGET}
        self.heads = Heads(widths.core, untargeted_heads | {WIN: 1})
        self.query = make_output_linear(widths.core, widths.key, gain=10 * LOGITS_GAIN)
        self.query_gate = nn.Embedding(len(ACTIONS), widths.key)  # Gates the query by action.
        self.head_in_use: Tensor  # bool [secondary heads, actions]
        head_in_use = [
            [action in head_actions for action in ACTIONS]
            for head_actions in ACTIONS_BY_HEAD.values()
        ]
        self.register_buffer("head_in_use", torch.tensor(head_in_use), persistent=False)
        # The worst case, with every unit slot occupied: floats per unit row and per LSTM unit.
        self.max_activation_bytes = 4 * (
            spec.heads[TARGET] * (7 * widths.unit + 64) + 40 * widths.core
        )

    def forward(self, inputs: PolicyInput, hidden_state: HiddenState) -> PolicyOutput:
        """Compute the output, with the target logits conditioned on the greedy action type."""
        trunk_output = self.forward_trunk(inputs, hidden_state)
        action = trunk_output.output.distributions[ACTION].mode()
        return self.add_target_distribution(trunk_output, action, inputs)

    def act(
        self, inputs: PolicyInput, hidden_state: HiddenState, noise: Tensor | None
    ) -> ActionSample:
        """Select the target after the other heads, given the action type."""
        trunk_output = self.forward_trunk(inputs, hidden_state)
        actions = select_actions(trunk_output.output.distributions, noise)
        output = self.add_target_distribution(trunk_output, actions[ACTION], inputs)
        target_noise = None if noise is None else noise[..., -1:]
        actions |= select_actions({TARGET: output.distributions[TARGET]}, target_noise)
        log_prob = compute_log_prob(
            output.distributions, actions, self.get_head_masks(actions[ACTION])
        )
        return ActionSample(actions, log_prob, output.value, output.hidden_state)

    def evaluate_actions(
        self, inputs: PolicyInput, hidden_state: HiddenState, actions: Mapping[str, Tensor]
    ) -> ActionEvaluation:
        """Evaluate `actions`, and include the logit of the win probability."""
        trunk_output = self.forward_trunk(inputs, hidden_state)
        output = self.add_target_distribution(trunk_output, actions[ACTION], inputs)
        evaluation = evaluate_output(output, actions, self.get_head_masks(actions[ACTION]))
        return evaluation._replace(win_logit=trunk_output.win_logit)

    def get_head_masks(self, action: Tensor) -> HeadMasks:
        """Return where the action types in `action` use each secondary head."""
        return dict(zip(ACTIONS_BY_HEAD, self.head_in_use[:, action], strict=True))

    def forward_trunk(self, inputs: PolicyInput, hidden_state: HiddenState) -> TrunkOutput:
        """Run the encoder, the fusion layer, the LSTM and all heads but the target."""
        hero_features, team_features, keys = self.encoder(inputs.features)
        fused = self.fuse_features(hero_features, team_features)
        states, hidden_state = self.run_core(fused, inputs.episode_start, hidden_state)
        logits, value = self.heads(states)
        win_logit = logits.pop(WIN)[..., 0]
        return TrunkOutput(
            PolicyOutput(build_categoricals(logits, inputs.masks), value, hidden_state),
            win_logit,
            self.query(states.flatten(0, 2)),
            keys,
        )

    def fuse_features(self, hero_features: Tensor, team_features: Tensor) -> Tensor:
        """Return features shaped [teams, 5, fuser]. Only this layer mixes a team's heroes."""
        states = (
            self.hero_fusion(hero_features).view(team_features.shape[0], TEAM_SIZE, -1)
            + self.team_fusion(team_features)[:, None]
        )
        pooled, unpooled = states.relu_().tensor_split([self.widths.fused], dim=-1)
        return torch.cat([pooled.amax(1, keepdim=True).expand_as(pooled), unpooled], dim=-1)

    def run_core(
        self, inputs: Tensor, episode_start: Tensor, hidden_state: HiddenState
    ) -> tuple[Tensor, HiddenState]:
        """Return the LSTM's outputs, shaped [time, envs, agents, core], and its final state."""
        state = hidden_state[LSTM_STATE]
        resets = episode_start[..., None].expand(-1, -1, TEAM_SIZE)
        outputs, final_state = run_lstm(
            self.lstm, inputs.flatten(0, 1), resets.flatten(1), state.flatten(0, 1)
        )
        return torch.unflatten(outputs, 0, resets.shape), {
            LSTM_STATE: final_state.view(state.shape)
        }

    def add_target_distribution(
        self, trunk_output: TrunkOutput, action: Tensor, inputs: PolicyInput
    ) -> PolicyOutput:
        """Return the output with the target head: attention over all units, given `action`."""
        query = trunk_output.query * self.query_gate(action.flatten()).sigmoid()
        group_logits = [(keys * query[:, None]).sum(2) for keys in trunk_output.keys]
        logits = torch.cat(group_logits, dim=1).view(*action.shape, -1)
        target = {TARGET: MaskedCategorical(logits, inputs.masks[TARGET])}
        return trunk_output.output._replace(
            distributions=trunk_output.output.distributions | target
        )

    def update_normalization(self, inputs: PolicyInput, mean: AllReduceMean) -> None:
        """Update the encoder's input normalizers."""
        self.encoder.update_normalization(inputs.features, mean)

    def annotate_step(self, inputs: PolicyInput, hidden_state: HiddenState) -> StepAnnotation:
        """Return the win probability and the heroes' target attention, for replays."""
        trunk_output = self.forward_trunk(inputs, hidden_state)
        action = trunk_output.output.distributions[ACTION].mode()
        target = self.add_target_distribution(trunk_output, action, inputs).distributions[TARGET]
        assert isinstance(target, MaskedCategorical)
        weights = target.probs * self.get_head_masks(action)[TARGET][..., None]
        units = torch.cat([inputs.features[name] for name in GROUPS], dim=3)[0].float()
        positions = (units[..., [UNIT.index("x"), UNIT.index("y")]] - 128) / POINTS_PER_CELL
        positions[..., 1] *= -1  # The y axis of an image points down.
        hero_positions = (positions * units[..., UNIT.index("is_me"), None]).sum(2)
        win_probability = trunk_output.win_logit[0].sigmoid().mean(-1)
        return StepAnnotation(
            win_probability.numpy(), hero_positions.numpy(), positions.numpy(), weights[0].numpy()
        )

    def get_non_muon_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of the output layers and embeddings."""
        layers = (
            self.heads,
            self.query,
            self.query_gate,
            self.encoder.hero_embedding,
            self.encoder.lane_embedding,
        )
        return [weight for layer in layers for weight in layer.parameters()]
