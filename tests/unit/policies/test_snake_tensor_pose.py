"""The torch form of Snake's preprocessing, which exports use, against the native form."""

import numpy as np
import pytest
import torch

import simyard
from simyard.policies import parse_policy


@pytest.mark.parametrize(
    "values",
    [{"kind": "window"}, {"kind": "lanes"}, {"kind": "residual", "channels": 2, "radius": 4}],
    ids=str,
)
def test_tensor_features_equal_native_features(values):
    options = {"view": "cells", "width": 40, "height": 7, "body_order": True}
    with simyard.make("snake", num_envs=32, **options) as env:
        policy, step = parse_policy(values | {"width": 2}).build(env.spec), env.reset()
        for _ in range(10):
            expected = policy.preprocess_obs(step.obs)
            tensors = {name: torch.from_numpy(array) for name, array in step.obs.items()}
            actual = policy.preprocess_tensors(tensors)
            assert actual.keys() == expected.keys()
            for name, tensor in actual.items():
                np.testing.assert_allclose(tensor.float(), expected[name], atol=1e-6, err_msg=name)
            step = env.step(env.sample_actions())
