"""The replay buffer, on rollouts whose states are numbered."""

import pytest
import torch

from simyard.policies import PolicyInput
from simyard_learner.data.replay_buffer import ReplayBuffer
from simyard_learner.data.rollout import Rollout, Truncations

ENV_OFFSETS = torch.tensor([0, 100])  # A state's id is its step index plus its env's offset.
FINAL_OFFSET = 1000  # A final state's id is that of the preceding state plus this.


def build_inputs(ids):
    return PolicyInput({"id": ids}, {}, ids[..., None] >= 0, ids < 0)


def create_buffer(row_count):
    return ReplayBuffer(row_count * len(ENV_OFFSETS), lambda inputs: inputs.features)


def add_steps(buffer, step_indices, truncated_ids=(), terminated_ids=()):
    ids = torch.tensor(step_indices)[:, None] + ENV_OFFSETS
    truncated = torch.isin(ids, torch.tensor(truncated_ids))
    final_inputs = build_inputs(ids[truncated][None] + FINAL_OFFSET)
    rollout = Rollout(
        inputs=build_inputs(ids),
        hidden_states={},
        active=None,
        actions={},
        extras={},
        reward=ids[..., None].float(),
        elapsed=torch.full(ids.shape, 2.0),
        terminated=torch.isin(ids, torch.tensor(terminated_ids)),
        truncated=truncated,
        next_inputs=build_inputs(ids + 1),
        next_extras={},
        truncations=Truncations(*truncated.nonzero().T, final_inputs, {})
        if truncated.any()
        else None,
    )
    buffer.add_rollout(rollout, {"action": -ids}, gamma=0.5)


def sample_id_pairs(buffer):
    """Return the ids of each stored transition's state and next state."""
    index_pairs = buffer.sample_transitions((500,), torch.Generator().manual_seed(0))
    ids = buffer.columns["id"].flatten()[index_pairs]
    assert buffer.columns["action"].flatten()[index_pairs[:, 0]].equal(-ids[:, 0])
    return sorted(set(map(tuple, ids.tolist())))


@pytest.mark.parametrize("rollout_steps", [1, 2, 4])
def test_buffer_holds_newest_transitions_with_true_next_states(rollout_steps):
    buffer, addresses = create_buffer(row_count=5), set()
    for start in range(0, 8, rollout_steps):
        add_steps(buffer, range(start, start + rollout_steps), truncated_ids=[1, 103, 105, 107])
        addresses.add(buffer.columns["id"].data_ptr())
    assert sample_id_pairs(buffer) == [
        *[(4, 5), (5, 6), (6, 7), (7, 8)],
        *[(105, 1105), (106, 107), (107, 1107)],
    ]
    assert len(addresses) == 1


def test_rollout_that_exceeds_buffer_keeps_newest_transitions():
    buffer = create_buffer(row_count=1)
    add_steps(buffer, range(3), truncated_ids=[0, 1, 2])
    assert sample_id_pairs(buffer) == [(1, 1001), (2, 1002), (100, 101), (101, 102), (102, 103)]


def test_discount_is_zero_only_after_termination():
    buffer = create_buffer(row_count=2)
    add_steps(buffer, [0], truncated_ids=[0], terminated_ids=[100])
    assert buffer.columns["discount"][0].tolist() == [0.25, 0]


@pytest.mark.parametrize(
    ("continuous", "next_step", "expected"),
    [
        (True, 1, [(0, 1), (1, 2), (100, 1100), (101, 102)]),
        (False, 7, [(7, 8), (100, 1100), (107, 108)]),
    ],
)
def test_loaded_buffer_pairs_no_states_across_a_reset(continuous, next_step, expected):
    stored, loaded = create_buffer(row_count=5), create_buffer(row_count=5)
    add_steps(stored, [0], truncated_ids=[100])
    loaded.load_state_dict(stored.state_dict(), torch.device("cpu"), continuous)
    add_steps(loaded, [next_step])
    assert sample_id_pairs(loaded) == expected
