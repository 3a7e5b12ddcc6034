"""A replay buffer of single transitions, for off-policy algorithms."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from simyard.policies import PolicyInput
from simyard_learner.data.rollout import Rollout

VALID = "valid"  # the column that is true where a row holds a transition, and not only a state
ADDED_ROW_COUNT, FINAL_ROW_COUNTS = "added_row_count", "final_row_counts"


class ReplayBuffer:
    """A ring buffer for each env, in which a transition's next state is in the following row.

    The final state of a truncated episode takes a row of its own, so each state is stored once.
    The columns keep their shapes and addresses after the first rollout.
    """

    def __init__(
        self, capacity: int, select_state: Callable[[PolicyInput], Mapping[str, Tensor]]
    ) -> None:
        """Store `capacity` states, or one rollout's if that is more.

        `select_state` returns the tensors to store for a state, by column name.
        """
        self._capacity, self._select_state = capacity, select_state
        self.columns: dict[str, Tensor] = {}  # each [rows, envs, ...]
        # Both counts include overwritten rows. Their sum is the position of an env's next step.
        self._added_row_count = 0  # of the rows that hold a step
        self._final_row_counts = torch.zeros(0, dtype=torch.int64)  # [envs]

    def add_rollout(self, rollout: Rollout, actions: Mapping[str, Tensor], gamma: float) -> None:
        """Append every transition, with the columns of `actions`, "reward" and "discount"."""
        truncated = rollout.truncated
        step_count, env_count = truncated.shape
        steps = {
            **self._select_state(rollout.inputs),
            **actions,
            "reward": rollout.reward,
            "discount": gamma**rollout.elapsed * ~rollout.terminated,
            VALID: torch.ones_like(truncated),
        }
        if not self.columns:
            row_count = max(step_count + 1, self._capacity // env_count)
            for name, tensor in steps.items():
                self.columns[name] = tensor.new_zeros(row_count, *tensor.shape[1:])
            self._final_row_counts = truncated.new_zeros(env_count, dtype=torch.int64)

        time_indices = torch.arange(step_count, device=truncated.device)[:, None]
        env_indices = torch.arange(env_count, device=truncated.device)
        earlier_final_counts = self._final_row_counts + truncated.cumsum(0) - truncated.long()
        positions = self._added_row_count + time_indices + earlier_final_counts
        newest_positions = positions[-1] + 1
        self._write_rows(steps, positions, env_indices, newest_positions)
        # The next rollout's first step replaces this row, unless a final state does so below.
        last_inputs = rollout.next_inputs.map(lambda tensor: tensor[-1:])
        self._write_states(last_inputs, newest_positions, env_indices, newest_positions)
        if rollout.truncations:
            step_indices, env_indices, final_inputs, _ = rollout.truncations
            final_positions = positions[step_indices, env_indices] + 1
            self._write_states(final_inputs, final_positions, env_indices, newest_positions)
        self._added_row_count += step_count
        self._final_row_counts += truncated.sum(0)

    def sample_transitions(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        """Sample transitions uniformly, with replacement, and return indices shaped [*shape, 2].

        Each pair indexes a transition and its next state, in the flattened [rows, envs].
        """
        is_valid = self.columns[VALID]
        valid_counts = is_valid.flatten().cumsum(0)
        samples = torch.randint(2**62, shape, generator=generator, device=generator.device)
        indices = torch.searchsorted(valid_counts, samples % valid_counts[-1], right=True)
        return torch.stack((indices, (indices + is_valid.shape[1]) % is_valid.numel()), dim=-1)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the columns and the write positions."""
        return self.columns | {
            ADDED_ROW_COUNT: torch.tensor(self._added_row_count),
            FINAL_ROW_COUNTS: self._final_row_counts,
        }

    def load_state_dict(
        self, state: Mapping[str, Tensor], device: torch.device, continuous: bool
    ) -> None:
        """Load a copy of the result of `state_dict` to `device`.

        If `continuous` is false, the next rollout does not start at the newest step's next state,
        so that step is dropped.
        """
        self.columns = {name: tensor.to(device, copy=True) for name, tensor in state.items()}
        self._added_row_count = int(self.columns.pop(ADDED_ROW_COUNT))
        self._final_row_counts = self.columns.pop(FINAL_ROW_COUNTS)
        if self.columns and not continuous:
            is_valid = self.columns[VALID]
            rows = (self._added_row_count + self._final_row_counts - 1) % len(is_valid)
            is_valid.scatter_(0, rows[None], False)

    def _write_states(
        self, inputs: PolicyInput, positions: Tensor, env_indices: Tensor, newest_positions: Tensor
    ) -> None:
        """Write `inputs`, shaped [1, states, ...], to rows that hold no transition."""
        states = {**self._select_state(inputs), VALID: torch.zeros_like(inputs.episode_start)}
        self._write_rows(states, positions[None], env_indices, newest_positions)

    def _write_rows(
        self,
        tensors: Mapping[str, Tensor],
        positions: Tensor,
        env_indices: Tensor,
        newest_positions: Tensor,
    ) -> None:
        """Write `tensors` at `positions` [time, n] in the rings of `env_indices` [n]."""
        row_count, env_count = self.columns[VALID].shape
        # With its final states, a rollout can exceed a small ring. Its oldest rows are skipped.
        is_kept = positions > newest_positions[env_indices] - row_count
        sources = is_kept.flatten().nonzero()[:, 0]
        targets = (positions % row_count * env_count + env_indices).flatten()[sources]
        for name, tensor in tensors.items():
            column = self.columns[name]  # A loaded one may have a wider dtype.
            rows = tensor.flatten(0, 1).index_select(0, sources).to(column.dtype)
            column.flatten(0, 1).index_copy_(0, targets, rows)
