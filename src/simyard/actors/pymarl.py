"""Runs the agent networks that PyMARL and its forks save as agent.th: linear, GRU, linear."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import nn

from simyard.actors.selection import select_legal_actions
from simyard.actors.torch_files import load_network
from simyard.errors import OptionError
from simyard.specs import Array, EnvSpec, Step
from simyard.store import StorePath

OBS_KEY = "agent"


class Network(nn.Module):
    """PyMARL's agent network. The layers have PyMARL's names, so its state dict loads unchanged."""

    def __init__(
        self, input_size: int, hidden_size: int, action_count: int, recurrent: bool
    ) -> None:
        super().__init__()
        self.fc1 = nn.Linear(input_size, hidden_size)
        self.rnn = (
            nn.GRUCell(hidden_size, hidden_size)
            if recurrent
            else nn.Linear(hidden_size, hidden_size)
        )
        self.fc2 = nn.Linear(hidden_size, action_count)

    @classmethod
    def load(cls, path: StorePath) -> "Network":
        """Load the weights at `path`. A file that would execute code raises StoreError."""

        def create_network(weights: Mapping[str, torch.Tensor]) -> "Network":
            hidden_size, input_size = weights["fc1.weight"].shape
            action_count = len(weights["fc2.weight"])
            return cls(input_size, hidden_size, action_count, "rnn.weight_hh" in weights)

        return load_network(
            path, create_network, "a PyMARL agent, with the layers fc1, rnn and fc2"
        )

    def forward(
        self, inputs: torch.Tensor, hidden_state: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the action values [rows, actions] and the next hidden state [rows, hidden]."""
        encoded = self.fc1(inputs).relu()
        recurrent = isinstance(self.rnn, nn.GRUCell)
        hidden_state = self.rnn(encoded, hidden_state) if recurrent else self.rnn(encoded).relu()
        return self.fc2(hidden_state), hidden_state


class Agent:
    """A PyMARL network, validated against the env in `spec`.

    The network's input size determines whether it also reads the last action and the agent ID.
    """

    def __init__(self, path: StorePath, spec: EnvSpec) -> None:
        if OBS_KEY not in spec.obs or len(spec.heads) > 1:
            raise OptionError(
                f"the PyMARL agent {path} needs the observation {OBS_KEY!r} and one action head,"
                f" but {spec.env_id} has the observations {list(spec.obs)} and the heads"
                f" {list(spec.heads)}"
            )
        self.network = Network.load(path)
        self.agent_count = spec.agents
        (self.action_count,) = spec.heads.values()
        obs_size = spec.obs[OBS_KEY].shape[-1]
        flags_by_input_size = {
            obs_size + has_last_action * self.action_count + has_agent_id * self.agent_count: (
                has_last_action,
                has_agent_id,
            )
            for has_last_action in (True, False)
            for has_agent_id in (False, True)
        }
        input_size = self.network.fc1.in_features
        output_size = self.network.fc2.out_features
        if input_size not in flags_by_input_size or output_size != self.action_count:
            raise OptionError(
                f"{path} is for another map: it has {input_size} inputs and {output_size} actions,"
                f" but {spec.env_id} has {max(flags_by_input_size)} inputs ({obs_size} observed,"
                f" then the last action and the agent ID) and {self.action_count} actions"
            )
        self.reads_last_action, self.reads_agent_id = flags_by_input_size[input_size]

    def create_actor(self, slot_count: int, seed: int, greedy: bool) -> "AgentActor":
        """Create an actor for `slot_count` envs. Unless `greedy`, it samples with `seed`."""
        return AgentActor(self, slot_count, None if greedy else np.random.default_rng(seed))


class AgentActor:
    """Selects each agent's legal action with the highest output.

    With a `generator`, it samples from the softmax over the legal actions' outputs instead, as the
    policy-gradient agents of PyMARL and EPyMARL do.
    """

    def __init__(
        self, agent: Agent, slot_count: int, generator: np.random.Generator | None
    ) -> None:
        self._agent, self._generator = agent, generator
        self._hidden_state = np.zeros(
            (slot_count, agent.agent_count, agent.network.fc2.in_features), np.float32
        )
        self._last_actions = np.zeros(
            (slot_count, agent.agent_count, agent.action_count), np.float32
        )

    @torch.inference_mode()
    def act(self, step: Step, slots: Array) -> Sequence[Array]:
        """Return the actions for `slots`, and update their hidden states and last actions."""
        agent = self._agent
        features = [step.obs[OBS_KEY][slots]]
        if agent.reads_last_action:
            features.append(self._last_actions[slots])
        if agent.reads_agent_id:
            features.append(
                np.tile(np.eye(agent.agent_count, dtype=np.float32), (len(slots), 1, 1))
            )
        inputs = np.concatenate(features, axis=-1)
        hidden_state = self._hidden_state[slots]
        values, next_hidden_state = agent.network(
            torch.from_numpy(inputs).flatten(0, 1), torch.from_numpy(hidden_state).flatten(0, 1)
        )
        mask = step.mask[slots]
        actions = select_legal_actions(values.numpy().reshape(mask.shape), mask, self._generator)
        self._hidden_state[slots] = next_hidden_state.numpy().reshape(hidden_state.shape)
        self._last_actions[slots] = np.eye(agent.action_count)[actions]
        return [actions]
