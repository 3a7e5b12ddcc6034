"""Collects rollouts from groups of envs, overlapping one group's step with another's inference."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from simyard import _native
from simyard.checkpoints import extract_section, flatten_sections
from simyard.envs import VectorEnv
from simyard.errors import ActionError, TrainingError
from simyard.nn.tensor_tree import list_tensors, map_tensors
from simyard.policies import HiddenState, Policy, PolicyInput
from simyard.policies.actor import build_policy_input
from simyard.simulators.python_envs import is_python_env
from simyard.specs import Array, EnvSpec, sum_row_bytes
from simyard_learner.collection.behavior import BehaviorPolicy, BehaviorStep
from simyard_learner.collection.env_group import EnvGroup, FinalSteps
from simyard_learner.collection.inference import DirectInference, Inference, StagedInference
from simyard_learner.collection.start_states import StartStateSampler
from simyard_learner.collection.storage import EPISODE_START, allocate_storage
from simyard_learner.data.rollout import Rollout, Truncations
from simyard_learner.execution.executor import Executor

STAGED_DEVICE_TYPES = {"cuda"}
WARM_UP_STEP_COUNT = 2  # the first compiles the behavior policy, and the second captures it


def estimate_step_bytes(spec: EnvSpec, policy: Policy) -> int:
    """Estimate the rollout storage that one env step needs."""
    float_count = spec.agents * (sum(policy.hidden_sizes.values()) + policy.noise_size)
    field_bytes = sum_row_bytes(spec.step_fields)
    return float_count * torch.float32.itemsize + field_bytes


class Collector:
    """Runs a behavior policy in vector envs, and stores the steps on the training device."""

    def __init__(
        self,
        envs: Sequence[VectorEnv],
        behavior: BehaviorPolicy,
        rollout_steps: int,
        executor: Executor,
        start_states: StartStateSampler | None = None,
    ) -> None:
        """Reset `envs`. Each is a group, and the groups are split among the executor's threads."""
        self.metrics: dict[str, float] = {}  # of the last rollout
        self.has_snapshots = not is_python_env(envs[0].spec.env_id)
        self._behavior, self._rollout_steps = behavior, rollout_steps
        self._executor, self._start_states = executor, start_states
        self._is_warm = False
        initial_steps = [env.reset() for env in envs]
        boundaries = list(accumulate((env.num_envs for env in envs), initial=0))
        self._storage = allocate_storage(
            envs[0].spec, behavior, initial_steps[0], (rollout_steps + 1, boundaries[-1])
        )
        self._run_behavior = executor.compile_function(self._compute_behavior_step, [behavior])
        self._groups = []
        for env, step, start in zip(envs, initial_steps, boundaries, strict=False):
            columns = slice(start, start + env.num_envs)
            inference = self._create_inference(columns)
            self._groups.append(EnvGroup(env, columns, behavior.policy, inference, start_states))
            self._groups[-1].set_last_step(step, episode_starts=False)

    @torch.no_grad()
    def collect_rollout(self, generator: torch.Generator) -> tuple[Rollout, dict[str, Array]]:
        """Return the next rollout, and the metrics of the episodes that ended in it.

        `generator` must be on the training device. The next call overwrites the rollout's tensors.
        Raises TrainingError if the behavior policy's outputs are not finite.
        """
        if not self._is_warm:
            self._warm_up()
        self._storage.noise.uniform_(generator=generator)
        seeds = [0] * len(self._groups)
        if self._start_states:
            shape, device = (len(self._groups),), generator.device
            seeds = torch.randint(2**62, shape, generator=generator, device=device).tolist()
        for group, seed in zip(self._groups, seeds, strict=True):
            group.begin_rollout(seed)
        thread_pool = self._executor.thread_pool
        thread_count = min(thread_pool.thread_count, len(self._groups))
        groups_by_thread = [self._groups[index::thread_count] for index in range(thread_count)]
        try:
            thread_pool.map(self._run_groups, groups_by_thread)
        except ActionError:  # A NaN logit selects an arbitrary action, which may be illegal.
            self._end_rollout()
            raise
        self._end_rollout()
        if self._start_states:
            metrics = self._start_states.end_rollout(self._rollout_steps)
            self.metrics = {f"replay/{name}": value for name, value in metrics.items()}
        return self._build_rollout()

    def reset_envs(self, seed: int) -> None:
        """Start every env's first episode under `seed`. Call it before the first rollout."""
        for group in self._groups:
            group.set_last_step(group.env.reset(seed=seed), episode_starts=False)

    def snapshot_envs(self) -> bytes:
        """Return the concatenated snapshots of all envs."""
        return b"".join(group.env.snapshot() for group in self._groups)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state that is needed to resume collection exactly. Python envs have none."""
        if not self.has_snapshots:
            return {}
        sampler_state = self._start_states.state_dict() if self._start_states else {}
        sections = {
            "start_states": {name: torch.tensor(array) for name, array in sampler_state.items()},
            "hidden_states": map_tensors(
                lambda tensor: tensor[-1].to("cpu", copy=True), self._storage.hidden_states
            ),
        }
        episode_starts = [group.inference.get_buffers(-1)[EPISODE_START] for group in self._groups]
        return flatten_sections(sections) | {
            "env_snapshots": torch.tensor(np.frombuffer(self.snapshot_envs(), np.uint8)),
            "episode_starts": torch.from_numpy(np.concatenate(episode_starts)),
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Load the result of `state_dict`, which may come from a different grouping of the envs."""
        snapshots = _native.split_snapshot(state["env_snapshots"].numpy().tobytes())
        for group in self._groups:
            step = group.env.restore(b"".join(snapshots[group.columns]))
            group.set_last_step(step, state["episode_starts"].numpy()[group.columns])
        for name, tensor in self._storage.hidden_states.items():
            tensor[-1] = state[f"hidden_states/{name}"]
        if self._start_states:
            sampler_state = extract_section(state, "start_states")
            self._start_states.load_state_dict(map_tensors(Tensor.numpy, sampler_state))  # type: ignore[arg-type]

    def get_rollout_state(self) -> dict[str, Tensor]:
        """Return the last rollout and its episodes, for a checkpoint that precedes their use."""
        arrays = {"episodes": self._concatenate_episodes()}
        final_steps = self._concatenate_final_steps()
        if final_steps:
            step_indices, env_indices, obs, masks, alive = final_steps
            indices = {"step_indices": step_indices, "env_indices": env_indices, "alive": alive}
            arrays |= {"final_steps": indices, "final_obs": obs, "final_masks": masks}
        sections = {
            section: {name: torch.from_numpy(array) for name, array in table.items()}
            for section, table in arrays.items()
        }
        sections["storage"] = {
            str(index): tensor.to("cpu", copy=True)
            for index, tensor in enumerate(list_tensors(self._storage))
        }
        return flatten_sections(sections)

    @torch.no_grad()
    def load_rollout_state(self, state: Mapping[str, Tensor]) -> tuple[Rollout, dict[str, Array]]:
        """Return the rollout of `get_rollout_state`. Call it after `load_state_dict`."""

        def get_arrays(section: str) -> dict[str, Array]:
            return {name: item.numpy() for name, item in extract_section(state, section).items()}

        self._warm_up()  # it would overwrite the storage later
        for index, tensor in enumerate(list_tensors(self._storage)):
            tensor.copy_(state[f"storage/{index}"])
        for group in self._groups:
            group.episodes, group.final_steps = [], []
        first_group, final_arrays = self._groups[0], get_arrays("final_steps")
        first_group.episodes.append(get_arrays("episodes"))
        if final_arrays:
            obs, masks = get_arrays("final_obs"), get_arrays("final_masks")
            first_group.final_steps.append(FinalSteps(obs=obs, masks=masks, **final_arrays))
        return self._build_rollout()

    def _build_rollout(self) -> tuple[Rollout, dict[str, Array]]:
        return self._storage.build_rollout(self._gather_truncations()), self._concatenate_episodes()

    def _concatenate_episodes(self) -> dict[str, Array]:
        return _concatenate_by_name([table for group in self._groups for table in group.episodes])

    def _concatenate_final_steps(self) -> FinalSteps | None:
        batches = [batch for group in self._groups for batch in group.final_steps]
        if not batches:
            return None
        step_indices, env_indices, obs, masks, alive = zip(*batches, strict=True)
        return FinalSteps(
            np.concatenate(step_indices),
            np.concatenate(env_indices),
            _concatenate_by_name(obs),
            _concatenate_by_name(masks),
            np.concatenate(alive),
        )

    def _create_inference(self, columns: slice) -> Inference:
        views = map_tensors(lambda tensor: tensor[:, columns], self._storage)
        if self._executor.device.type in STAGED_DEVICE_TYPES:
            return StagedInference(views, self._run_behavior, self._executor)
        return DirectInference(views, self._run_behavior)

    def _compute_behavior_step(
        self, inputs: PolicyInput, hidden_state: HiddenState, noise: Tensor
    ) -> BehaviorStep:
        with self._executor.autocast():
            return self._behavior.forward(inputs, hidden_state, noise)

    def _warm_up(self) -> None:
        """Compile and capture on one thread. This writes only rows that a rollout overwrites."""
        last_hidden_state = map_tensors(
            lambda tensor: tensor[-1].clone(), self._storage.hidden_states
        )
        for group in self._groups * WARM_UP_STEP_COUNT:
            group.inference.begin_rollout()
            group.inference.select_actions(0)
            group.inference.end_rollout()
            for name, tensor in self._storage.hidden_states.items():
                tensor[-1] = last_hidden_state[name]
        self._is_warm = True

    @torch.no_grad()
    def _run_groups(self, groups: Sequence[EnvGroup]) -> None:
        for row in range(self._rollout_steps):
            for group in groups:
                if row > 0:
                    group.receive_step(row)
                group.send_actions(row)
        for group in groups:
            group.receive_step(self._rollout_steps)
            group.inference.select_actions(self._rollout_steps)

    def _end_rollout(self) -> None:
        for group in self._groups:
            group.inference.end_rollout()
        outputs = list_tensors((self._storage.actions, self._storage.extras))
        sums = [tensor.sum() for tensor in outputs if tensor.is_floating_point()]
        if sums and not torch.stack(sums).isfinite().all():
            raise TrainingError("the policy's outputs are not finite")

    def _gather_truncations(self) -> Truncations | None:
        final_steps = self._concatenate_final_steps()
        if not final_steps:
            return None
        step_indices, env_indices, obs, masks, alive = final_steps
        inputs = build_policy_input(self._behavior.policy, obs, masks, alive)
        for name in self._behavior.obs_keys:  # An algorithm may read more than its policy does.
            inputs.features[name] = torch.from_numpy(obs[name][None])
        indices = torch.from_numpy(np.stack([step_indices, env_indices]))
        inputs, indices = map_tensors(
            lambda tensor: tensor.to(self._executor.device), (inputs, indices)
        )
        hidden_state = map_tensors(
            lambda tensor: tensor[1:][indices[0], indices[1]], self._storage.hidden_states
        )
        return Truncations(indices[0], indices[1], inputs, hidden_state)


def _concatenate_by_name(tables: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
