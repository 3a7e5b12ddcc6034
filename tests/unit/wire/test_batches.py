"""The native codec's compact encodings, and the native action validator."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import simyard
from simyard import _native
from simyard.v1 import env_pb2


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(row_count=st.integers(1, 9), width=st.integers(1, 200), seed=st.integers(0, 99))
def test_bit_encoding_matches_numpy_packbits(vector_path, row_count, width, seed):
    values = np.random.default_rng(seed).integers(0, 2, (row_count, width), np.uint8)
    codec = _native.Codec([("x", values.dtype, [width], env_pb2.ENCODING_BITS)], [], row_count)
    data = codec.encode([values], 0)
    assert data == np.packbits(values, bitorder="little").tobytes()
    np.testing.assert_array_equal(codec.decode(data, 0, None)[0], values)
    with pytest.raises(simyard.ServiceError, match="does not match the env's spec"):
        codec.decode(data + b"\0", 0, None)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(row_count=st.integers(1, 40), agents=st.integers(1, 3), width=st.integers(1, 99))
def test_cells_decode_as_nibbles_or_one_hot_planes(vector_path, row_count, agents, width):
    cells = np.random.default_rng(width).integers(0, 16, (row_count, agents, width), np.uint8)
    planes = (cells[:, :, None] == np.arange(1, 16)[:, None]).astype(np.uint8)
    for expected, encoding in (
        (cells, env_pb2.ENCODING_NIBBLES),
        (planes, env_pb2.ENCODING_PLANES),
    ):
        codec = _native.Codec([("x", cells.dtype, expected.shape[1:], encoding)], [], row_count)
        data = codec.encode([cells], 0)
        assert len(data) == (cells.size + 1) // 2
        np.testing.assert_array_equal(codec.decode(data, 0, None)[0], expected)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(row_count=st.integers(1, 9), width=st.integers(0, 200), density=st.floats(0, 1))
def test_sparse_encoding_is_bit_exact(vector_path, row_count, width, density):
    rng, shape = np.random.default_rng(width), (row_count, width)
    words = rng.choice([0x80000000, 0x7FC00001, 0x3F800001, 1, 0xBF800000], shape).astype(np.uint32)
    is_literal, is_one = rng.random(shape) < density, rng.random(shape) < 0.5
    values = np.where(is_literal, words, np.float32(is_one).view(np.uint32)).view(np.float32)
    codec = _native.Codec([("x", values.dtype, [width], env_pb2.ENCODING_SPARSE)], [], row_count)
    data = codec.encode([values], 0)
    flags = [np.packbits(array, bitorder="little") for array in (is_one & ~is_literal, is_literal)]
    assert data == b"".join(array.tobytes() for array in (*flags, values[is_literal]))
    assert codec.decode(data, 0, None)[0].tobytes() == values.tobytes()


@given(choices=st.integers(1, 200), seed=st.integers(0, 99))
def test_validator_samples_all_legal_actions_and_rejects_masked_ones(choices, seed):
    rng = np.random.default_rng(seed)
    mask = rng.random((2, 3, choices)) < 0.2
    mask[..., rng.integers(choices)] = True
    validator = _native.ActionValidator([("x", choices)], agents=3, num_envs=2, first_slot=10)
    validator.seed(seed)
    validator.store_masks([mask])
    sampled = np.zeros_like(mask)
    for _ in range(1000):
        actions = validator.sample()[0]
        np.put_along_axis(sampled, actions[..., None], True, axis=-1)
    np.testing.assert_array_equal(sampled, mask)
    for masked_action in np.flatnonzero(~mask[1, 2]):
        actions[1, 2] = masked_action
        with pytest.raises(
            simyard.ActionError, match=f"slot 11, agent 2: action {masked_action} is masked"
        ):
            validator.check_actions([actions], b"")
