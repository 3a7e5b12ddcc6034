"""The episode buffer, and the byte records that it stores."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from simyard_learner.data.episode_buffer import EpisodeBuffer, pack_sequences
from simyard_learner.data.records import RecordLayout


def add_steps(buffer, values, ends, final_values=None):
    """Add one-byte records, from lists shaped [envs, time]."""
    records = torch.tensor(values, dtype=torch.uint8).T[..., None]
    final_records = {
        position: torch.tensor([[value]], dtype=torch.uint8)
        for position, value in (final_values or {}).items()
    }
    return buffer.add_steps(records, torch.tensor(ends).T > 0, final_records)


def list_episodes(buffer):
    records, minibatch = buffer.sample_episodes(len(buffer), np.random.default_rng(0), len(buffer))
    sequences = minibatch.gather(records)[..., 0].T.tolist()
    return sorted([value for value in sequence if value] for sequence in sequences)


def fill_buffer(capacity=10, max_bytes=100):
    buffer = EpisodeBuffer(capacity, max_bytes, range(2))
    assert add_steps(buffer, [[1, 2, 3], [11, 12, 13]], [[0, 1, 0], [0, 0, 0]]) == 1
    assert add_steps(buffer, [[4, 5, 6], [14, 15, 16]], [[1, 0, 0], [0, 1, 0]], {(1, 1): 99}) == 2
    return buffer


def test_episodes_span_rollouts_and_end_with_final_record():
    assert list_episodes(fill_buffer()) == [[1, 2], [3, 4], [11, 12, 13, 14, 15, 99]]


@pytest.mark.parametrize(("limits", "is_memory_limited"), [((2, 100), False), ((10, 9), True)])
def test_oldest_episode_is_evicted(limits, is_memory_limited):
    buffer = fill_buffer(*limits)
    assert list_episodes(buffer) == [[3, 4], [11, 12, 13, 14, 15, 99]]
    assert buffer.is_memory_limited == is_memory_limited


@pytest.mark.parametrize(("continuous", "expected"), [(True, [5, 6, 7]), (False, [7])])
def test_loaded_buffer_keeps_only_its_own_slots(continuous, expected):
    buffer = EpisodeBuffer(10, 100, range(1))
    buffer.load_state_dict(fill_buffer().state_dict(), torch.device("cpu"), continuous)
    add_steps(buffer, [[7]], [[1]])
    assert list_episodes(buffer) == [[1, 2], [3, 4], expected]


def test_empty_buffer_has_no_state():
    assert EpisodeBuffer(10, 100, range(2)).state_dict() == {}


def test_sequences_are_balanced():
    assert pack_sequences([1, 4, 2, 2], 2, rounds_length=False).tolist() == [
        [2, 3, 4, 5, 1],
        [6, 7, 8, 9, 0],
    ]


def test_rounded_lengths_are_few():
    lengths = {pack_sequences([length], 1, True).shape[1] for length in range(100, 200)}
    assert len(lengths) <= 5
    assert max(lengths) >= 199


@pytest.mark.parametrize(("bit_count", "tolerance"), [(8, 1 / 254), (16, 1 / 65_000), (32, 0)])
def test_records_round_trip_within_half_a_quantization_step(bit_count, tolerance):
    torch.manual_seed(0)
    obs = torch.randn(3, 2, 5, 100) * torch.tensor([1e-3, 0, 1e6]).view(3, 1, 1, 1)
    tensors = {"obs": obs, "mask": torch.rand(3, 2, 7) < 0.5, "reward": torch.randn(3, 2)}
    layout = RecordLayout(tensors, ["obs", "mask"], bit_count)
    decoded = layout.decode_records(layout.encode_records(tensors))
    errors = (decoded.pop("obs") - obs).abs().amax((2, 3))
    assert (errors <= 1.001 * tolerance * obs.abs().amax((2, 3))).all()
    assert_close(decoded, {name: tensors[name] for name in ("mask", "reward")}, atol=0, rtol=0)
    assert layout.size <= 500 * bit_count // 8 + 32
