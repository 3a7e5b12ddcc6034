"""Both packings of ragged sets give the same hand-computed results."""

import pytest
import torch

from simyard.nn.packing import CompactBatch, PaddedBatch

pytestmark = pytest.mark.parametrize("packing", [CompactBatch, PaddedBatch])

PRESENT = torch.tensor([[True, False, True], [False, False, False], [False, True, False]])
VALUES = torch.arange(1.0, 10).view(3, 3, 1)


def test_unpacking_restores_present_members_and_fills_others(packing):
    batch = packing(PRESENT)
    rows = batch.pack_rows(VALUES)
    assert batch.unpack_rows(rows, -1).flatten().tolist() == [1, -1, 3, -1, -1, -1, -1, 8, -1]
    assert batch.unpack_rows(rows, -VALUES).flatten().tolist() == [1, -2, 3, -4, -5, -6, -7, 8, -9]


def test_sums_ignore_absent_members(packing):
    batch = packing(PRESENT)
    rows = batch.pack_rows(VALUES) * batch.broadcast_to_rows(torch.tensor([[10], [20], [30]]))
    assert batch.sum_segments(rows).tolist() == [[40], [0], [240]]
    assert batch.zero_absent_rows(rows).sum() == 280


def test_row_indices_locate_present_members(packing):
    batch = packing(PRESENT)
    assert batch.pack_rows(VALUES)[batch.row_indices[PRESENT]].tolist() == [[1], [3], [8]]
    assert (batch.row_indices[~PRESENT] == -1).all()


def test_batch_without_members_unpacks_to_zeros(packing):
    batch = packing(torch.zeros_like(PRESENT))
    assert batch.unpack_rows(batch.pack_rows(VALUES)).equal(torch.zeros_like(VALUES))
