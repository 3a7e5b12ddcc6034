"""Test that moba/5v5 breaks ties between the two sides without bias."""

import struct

import numpy as np

import simyard
from simyard import _native
from simyard.simulators.moba.match import ACTIONS, GROUPS, SHEET, UNIT

GAME_COUNT, POINTS_PER_CELL, SLOTS_PER_SIDE, UNIT_COUNT = 200, 32, 40, 88
# Byte offsets in a snapshot record: of its body, and of the array of unit x coordinates.
HEADER_BYTES, POSITIONS_OFFSET = 12, 81
RUNE_POSITION, CAMP_POSITION = (-7, 7), (-10.5, 1)  # In cells.
UINT64_MASK = 2**64 - 1


def compute_checksum(body):
    """Compute the checksum of a snapshot record's body, as the native code does."""
    total = len(body)
    for offset in range(0, len(body), 8):
        word = int.from_bytes(body[offset : offset + 8], "little")
        total = ((total ^ word) + 0x9E3779B97F4A7C15) & UINT64_MASK
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            total = (total ^ total >> shift) * factor & UINT64_MASK
    return total


def make_env_with_heroes_at(position):
    """Return an env and its step, with each side's first hero at `position` (in cells)."""
    env = simyard.make("moba/5v5", num_envs=GAME_COUNT, opponent="agent")
    env.reset()
    records = [bytearray(record) for record in _native.split_snapshot(env.snapshot())]
    for record in records:
        for hero_id in (0, SLOTS_PER_SIDE):
            for axis, cells in enumerate(position):
                struct.pack_into(
                    "<h",
                    record,
                    POSITIONS_OFFSET + 2 * (axis * UNIT_COUNT + hero_id),
                    int(cells * POINTS_PER_CELL),
                )
        struct.pack_into("<Q", record, 4, compute_checksum(record[HEADER_BYTES:]))
    return env, env.restore(b"".join(records))


def make_wait_actions(step):
    """Return the first legal choice of each head, which makes every agent wait."""
    return {head: mask.argmax(-1) for head, mask in step.mask.items()}


def assert_unbiased(first, second):
    """Assert that exactly one side wins each tie, and that each wins about half of them."""
    assert (first != second).all()
    assert 0.4 < first.mean() < 0.6


def test_contested_rune_goes_to_each_side_equally_often():
    env, step = make_env_with_heroes_at(RUNE_POSITION)
    obs = env.step(make_wait_actions(step)).obs
    gold = obs["sheets"][:, :, 0, SHEET.index("purse")]
    has_effect = obs["effects"][:, :, 0].any((-2, -1))
    has_more_gold = gold > gold[:, ::-1]
    assert_unbiased(*(has_effect | has_more_gold).T)


def test_neutral_hit_by_both_sides_targets_each_equally_often():
    env, step = make_env_with_heroes_at(CAMP_POSITION)
    actions = make_wait_actions(step)
    first_neutral_slot = sum(step.obs[group].shape[2] for group in GROUPS[:-1])
    actions["action"][:, ::5] = ACTIONS.index("attack")
    actions["target"][:, ::5] = first_neutral_slot
    step = env.step(make_wait_actions(env.step(actions)))
    is_targeted = step.obs["neutrals"][:, ::5, 0, UNIT.index("attacking_me")].astype(np.bool_)
    assert_unbiased(*is_targeted.T)
