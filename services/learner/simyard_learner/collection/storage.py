"""The preallocated tensors that a rollout is collected into, on the training device."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from simyard.nn.tensor_tree import map_tensors
from simyard.policies import HiddenState, PolicyInput
from simyard.specs import EnvSpec, Step
from simyard_learner.collection.behavior import BehaviorPolicy
from simyard_learner.data.rollout import Rollout, Truncations

FEATURE_PREFIX = "feature/"  # of the fields that `Policy.preprocess_obs` computes
EPISODE_START = "episode_start"
# The results of step t's action. They are stored in row t + 1, with the next observation.
TRANSITION_FIELDS = ("reward", "elapsed", "terminated", "truncated")


class RolloutStorage(NamedTuple):
    """Tensors shaped [rollout_steps + 1, envs, ...]. The last row starts the next rollout.

    The behavior policy also runs on the last row, for its extras. Those actions are not taken.
    """

    fields: dict[str, Tensor]  # everything that comes from the host, by the name of an env's field
    noise: Tensor
    hidden_states: HiddenState
    actions: dict[str, Tensor]
    extras: dict[str, Tensor]

    def build_rollout(self, truncations: Truncations | None) -> Rollout:
        """Return views of the collected transitions."""
        current = map_tensors(lambda tensor: tensor[:-1], self)
        following = map_tensors(lambda tensor: tensor[1:], self)
        return Rollout(
            inputs=select_policy_input(current.fields),
            hidden_states=current.hidden_states,
            active=current.fields["active"],
            actions=current.actions,
            extras=current.extras,
            **{name: following.fields[name] for name in TRANSITION_FIELDS},
            next_inputs=select_policy_input(following.fields),
            next_extras=following.extras,
            truncations=truncations,
        )


def select_policy_input(fields: Mapping[str, Tensor]) -> PolicyInput:
    """Arrange the tensors of `RolloutStorage.fields` as a policy's input."""

    def select_fields(prefix: str) -> dict[str, Tensor]:
        return {
            name.removeprefix(prefix): tensor
            for name, tensor in fields.items()
            if name.startswith(prefix)
        }

    features = select_fields("obs/") | select_fields(FEATURE_PREFIX)
    return PolicyInput(features, select_fields("mask/"), fields["alive"], fields[EPISODE_START])


@torch.no_grad()
def allocate_storage(
    spec: EnvSpec, behavior: BehaviorPolicy, example_step: Step, shape: tuple[int, int]
) -> RolloutStorage:
    """Allocate zeros with the leading axes `shape`. `example_step` determines the other axes."""
    device = next(behavior.parameters()).device
    unused_fields = {f"obs/{name}" for name in spec.obs.keys() - set(behavior.obs_keys)}
    arrays = {
        field.name: array
        for field, array in zip(spec.step_fields, example_step.get_arrays(), strict=False)
        if field.name not in unused_fields
    }
    for name, array in behavior.policy.preprocess_obs(example_step.obs).items():
        arrays[f"{FEATURE_PREFIX}{name}"] = array
    arrays[EPISODE_START] = example_step.ended
    fields = {name: torch.tensor(array[None, :1], device=device) for name, array in arrays.items()}
    noise = torch.zeros(1, 1, spec.agents, behavior.noise_size, device=device)
    hidden_state = behavior.create_hidden_state(1)
    actions, extras, _ = behavior(select_policy_input(fields), hidden_state, noise)
    hidden_states = map_tensors(lambda tensor: tensor[None], hidden_state)
    example_row = RolloutStorage(fields, noise, hidden_states, actions, extras)
    return map_tensors(lambda tensor: tensor.new_zeros(*shape, *tensor.shape[2:]), example_row)
