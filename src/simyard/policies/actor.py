"""The Actor adapter for a policy, and the construction of a single step's PolicyInput."""

from collections.abc import Mapping, Sequence

import torch

from simyard.actors.base import StepAnnotation
from simyard.policies.base import HiddenState, Policy, PolicyInput, draw_noise
from simyard.policies.protocols import HasAnnotations, HasEvalOverrides
from simyard.specs import Array, EnvSpec, Step


def build_policy_input(
    policy: Policy, obs: Mapping[str, Array], masks: Mapping[str, Array], alive: Array
) -> PolicyInput:
    """Build the CPU input of one time step, with no env marked as starting an episode."""
    features = {name: obs[name] for name in policy.obs_keys} | policy.preprocess_obs(obs)
    return PolicyInput(
        {name: torch.from_numpy(array[None]) for name, array in features.items()},
        {head: torch.from_numpy(array[None]) for head, array in masks.items()},
        torch.from_numpy(alive[None]),
        torch.zeros(1, len(alive), dtype=torch.bool),
    )


class HiddenStateTable:
    """A policy's hidden state for each env slot, in host memory."""

    def __init__(self, policy: Policy, slot_count: int) -> None:
        initial_state = policy.create_hidden_state(slot_count)
        self.arrays = {name: tensor.numpy(force=True) for name, tensor in initial_state.items()}

    def gather_slots(self, slots: Array) -> HiddenState:
        """Return a copy of the hidden state of `slots`."""
        return {name: torch.from_numpy(array[slots]) for name, array in self.arrays.items()}

    def store_slots(self, slots: Array, hidden_state: HiddenState) -> None:
        """Replace the hidden state of `slots`."""
        for name, array in self.arrays.items():
            array[slots] = hidden_state[name].numpy(force=True)

    def reset_slots(self, slots: Array) -> None:
        """Zero the hidden state of `slots`, which are indices or a bool mask."""
        for array in self.arrays.values():
            array[slots] = 0


class PolicyActor:
    """An Actor that runs a policy on the CPU and keeps a hidden state for each env slot."""

    def __init__(self, policy: Policy, spec: EnvSpec, slots: int, seed: int, greedy: bool) -> None:
        self.policy, self._spec = policy, spec
        if isinstance(policy, HasEvalOverrides):
            policy.seed_eval_overrides(seed)
        self.generator = None if greedy else torch.Generator().manual_seed(seed)
        self.hidden_states = HiddenStateTable(policy, slots)

    def build_inputs(self, step: Step, slots: Array) -> tuple[PolicyInput, HiddenState]:
        """Return the policy's input and hidden state for `slots`."""
        inputs = build_policy_input(
            self.policy,
            {name: array[slots] for name, array in step.obs.items()},
            {head: array[slots] for head, array in self._spec.get_masks(step).items()},
            step.alive[slots],
        )
        return inputs, self.hidden_states.gather_slots(slots)

    def reset_hidden_state(self, slots: Array) -> None:
        """Zero the hidden state of `slots`, so that they can start another episode."""
        self.hidden_states.reset_slots(slots)

    @torch.inference_mode()
    def annotate_step(self, step: Step, slots: Array) -> StepAnnotation | None:
        """Return the policy's replay annotation for `slots`, if it provides one."""
        if not isinstance(self.policy, HasAnnotations):
            return None
        return self.policy.annotate_step(*self.build_inputs(step, slots))

    @torch.inference_mode()
    def act(self, step: Step, slots: Array) -> Sequence[Array]:
        """Return one action array per head for `slots`, and advance their hidden state."""
        inputs, hidden_state = self.build_inputs(step, slots)
        noise = draw_noise(self.policy, inputs, self.generator)
        sample = self.policy.act(inputs, hidden_state, noise)
        self.hidden_states.store_slots(slots, sample.hidden_state)
        return [sample.actions[head][0].numpy() for head in self._spec.action_names]
