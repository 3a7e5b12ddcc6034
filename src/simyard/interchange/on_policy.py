"""Runs the actor.pt of on-policy, the code of the MAPPO paper: an MLP, a GRU and one head."""

import itertools
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from simyard import simulators
from simyard.actors.selection import select_control_values, select_legal_actions
from simyard.actors.torch_files import load_network
from simyard.errors import OptionError, format_unknown_name
from simyard.simulators.battle.scenario import Scenario
from simyard.specs import Array, EnvSpec, Step
from simyard.store import StorePath

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh}
# Earlier versions also store the layer that they cloned for each hidden layer.
UNUSED_LAYER = "base.mlp.fc_h."
SELF_FEATURES = (1, 0, 0, 0)  # an agent is visible to itself, at a distance and an offset of 0


class ActorNetwork(nn.Module):
    """on-policy's R_Actor. The layers have its names, so its state dict loads unchanged."""

    def __init__(self, weights: dict[str, Tensor], activation: type[nn.Module]) -> None:
        """Create the layers that `weights` has, and delete the unused ones from `weights`."""
        super().__init__()
        for name in [name for name in weights if name.startswith(UNUSED_LAYER)]:
            del weights[name]

        def count_layers(template: str) -> int:
            return next(i for i in itertools.count() if template.format(i) not in weights)

        def create_block(input_size: int) -> nn.Module:
            return nn.Sequential(nn.Linear(input_size, width), activation(), nn.LayerNorm(width))

        width, self.input_size = weights["base.mlp.fc1.0.weight"].shape
        blocks = (create_block(width) for _ in range(count_layers("base.mlp.fc2.{}.0.weight")))
        self.base = nn.Sequential()
        if "base.feature_norm.weight" in weights:
            self.base.feature_norm = nn.LayerNorm(self.input_size)
        self.base.mlp = nn.Sequential()
        self.base.mlp.fc1, self.base.mlp.fc2 = create_block(self.input_size), nn.Sequential(*blocks)

        gru_count = count_layers("rnn.rnn.weight_hh_l{}")
        self.hidden_shape = (gru_count, width)
        self.rnn = nn.ModuleDict()
        if gru_count:
            self.rnn.update({"rnn": nn.GRU(width, width, gru_count), "norm": nn.LayerNorm(width)})

        self.is_continuous = "act.action_out.fc_mean.weight" in weights
        self._output_name = "fc_mean" if self.is_continuous else "linear"
        self.output_size = len(weights[f"act.action_out.{self._output_name}.weight"])
        self.act = nn.Module()
        self.act.action_out = nn.ModuleDict({self._output_name: nn.Linear(width, self.output_size)})
        if self.is_continuous:
            log_std = nn.ParameterDict({"_bias": torch.empty(self.output_size, 1)})
            self.act.action_out["logstd"] = log_std

    @classmethod
    def load(cls, path: StorePath, activation: object = "relu") -> Self:
        """Load the weights at `path`. A file that would execute code raises StoreError."""
        if not isinstance(activation, str) or activation not in ACTIVATIONS:
            raise OptionError(format_unknown_name("activation", activation, ACTIVATIONS))
        description = "an on-policy actor, with an MLP and one discrete or continuous head"
        return load_network(
            path, lambda weights: cls(weights, ACTIVATIONS[activation]), description
        )

    @property
    def log_std(self) -> Array:
        """The log of a continuous head's standard deviations."""
        return self.get_parameter("act.action_out.logstd._bias").numpy(force=True)[:, 0]

    def forward(self, inputs: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits or the means, and the next hidden state, [rows, layers, width]."""
        features = self.base(inputs)
        if self.rnn:
            features, state = self.rnn["rnn"](features[None], hidden_state.transpose(0, 1))
            features, hidden_state = self.rnn["norm"](features[0]), state.transpose(0, 1)
        output_layer = self.get_submodule(f"act.action_out.{self._output_name}")
        return output_layer(features), hidden_state


class SmacFeatures:
    """Converts a battle's observations to those of on-policy's edited copy of SMAC.

    That copy orders them as allies, enemies, moves and own features. It adds the last action of the
    agent and of each visible ally, and the agent's ID.
    """

    def __init__(self, spec: EnvSpec) -> None:
        self._scenario = scenario = Scenario.from_spec(spec)
        agent_count, action_count = scenario.ally_count, scenario.action_count
        self._ally_width = scenario.ally_width - scenario.options.obs_last_action * action_count
        enemy_size = scenario.enemy_count * scenario.enemy_width
        sizes = (scenario.move_width, enemy_size, (agent_count - 1) * scenario.ally_width)
        self._boundaries = np.cumsum([*sizes, scenario.own_width])
        self._ally_indices = np.nonzero(1 - np.eye(agent_count))[1].reshape(agent_count, -1)
        self.size = (
            (agent_count - 1) * (self._ally_width + action_count)
            + (enemy_size + scenario.move_width)
            + (len(SELF_FEATURES) + scenario.own_width + action_count)
            + (agent_count + scenario.options.obs_timestep_number)
        )

    def convert_obs(self, obs: Array, alive: Array, last_actions: Array) -> Array:
        """Return [envs, agents, size]. `last_actions` is one-hot, and zero in the first step."""
        moves, enemies, allies, own, timestep = np.split(obs, self._boundaries, axis=-1)
        env_count, agent_count = alive.shape
        allies = allies.reshape(env_count, agent_count, agent_count - 1, self._scenario.ally_width)
        ally_actions = last_actions[:, self._ally_indices] * allies[..., :1]
        allies = np.concatenate([allies[..., : self._ally_width], ally_actions], axis=-1)
        is_alive = alive[..., None]
        agent_ids = np.broadcast_to(np.eye(agent_count), (env_count, agent_count, agent_count))
        parts = [allies.reshape(env_count, agent_count, -1), enemies, moves]
        parts += [is_alive * SELF_FEATURES, own, is_alive * last_actions, agent_ids, timestep]
        return np.concatenate(parts, axis=-1, dtype=np.float32)


class OnPolicyAgent:
    """An on-policy network, validated against the env in `spec`.

    Its input size determines whether it reads the env's observation or the edited copy of SMAC's,
    and how many stacked frames of the latter.
    """

    def __init__(self, name: str, network: ActorNetwork, spec: EnvSpec) -> None:
        self.network, self.spec = network, spec
        self.obs_name = next((key for key, field in spec.obs.items() if field.per_agent), "")
        output_sizes = [*spec.heads.values(), *(control.shape[-1] for control in spec.controls)]
        has_same_kind = network.is_continuous == bool(spec.controls)
        if not self.obs_name or output_sizes != [network.output_size] or not has_same_kind:
            raise OptionError(
                f"{name} is for another env: it has one head of {network.output_size}"
                f" {'continuous' if network.is_continuous else 'discrete'} actions, but"
                f" {spec.env_id} has {dict(zip(spec.action_names, output_sizes, strict=True))}"
            )
        obs_size = math.prod(spec.obs[self.obs_name].shape[1:])
        self.smac_features: SmacFeatures | None = None
        if network.input_size == obs_size:
            return
        expected = str(obs_size)
        if simulators.parse_env_id(spec.env_id)[0] == "battle":
            self.smac_features = SmacFeatures(spec)
            if network.input_size % self.smac_features.size == 0:
                return
            expected += (
                f", or {self.smac_features.size} in the layout of on-policy's SMAC class."
                " Its SMACv2 class needs the options obs_own_pos=false and use_unit_ranges=false"
            )
        raise OptionError(
            f"{name} is for another env: it has {network.input_size} inputs, but {spec.env_id} has"
            f" {expected}"
        )

    def create_actor(self, slot_count: int, seed: int, greedy: bool) -> "OnPolicyActor":
        """Create an actor for `slot_count` envs. Unless `greedy`, it samples with `seed`."""
        return OnPolicyActor(self, slot_count, None if greedy else np.random.default_rng(seed))


class OnPolicyActor:
    """Runs an OnPolicyAgent, and keeps each slot's hidden state, last actions and frames."""

    def __init__(
        self, agent: OnPolicyAgent, slot_count: int, rng: np.random.Generator | None
    ) -> None:
        self._agent, self._rng = agent, rng
        network, shape = agent.network, (slot_count, agent.spec.agents)
        self._hidden_state = np.zeros((*shape, *network.hidden_shape), np.float32)
        self._last_actions = np.zeros((*shape, network.output_size), np.float32)
        self._stacked_frames = np.zeros((*shape, network.input_size), np.float32)

    @torch.inference_mode()
    def act(self, step: Step, slots: Array) -> Sequence[Array]:
        """Return the actions for `slots`, and advance their state."""
        network, spec = self._agent.network, self._agent.spec
        hidden_state = self._hidden_state[slots]
        outputs, next_hidden_state = network(
            torch.from_numpy(self._build_inputs(step, slots)).flatten(0, 1),
            torch.from_numpy(hidden_state).flatten(0, 1),
        )
        self._hidden_state[slots] = next_hidden_state.numpy().reshape(hidden_state.shape)
        values = outputs.numpy().reshape(len(slots), spec.agents, -1)
        if network.is_continuous:
            bounds = spec.controls[0].bounds
            return [select_control_values(values, network.log_std, bounds, self._rng)]
        actions = select_legal_actions(values, step.mask[slots], self._rng)
        self._last_actions[slots] = actions[..., None] == np.arange(network.output_size)
        return [actions]

    def _build_inputs(self, step: Step, slots: Array) -> Array:
        obs, features = step.obs[self._agent.obs_name][slots], self._agent.smac_features
        if features is None:
            return np.asarray(obs.reshape(*obs.shape[:2], -1), np.float32)
        frame = features.convert_obs(obs, step.alive[slots], self._last_actions[slots])
        frames = np.concatenate([self._stacked_frames[slots, :, features.size :], frame], axis=-1)
        self._stacked_frames[slots] = frames
        return frames
