"""Small checkpoints, and a comparison of an ONNX file with its policy."""

from collections import defaultdict

import numpy as np
import onnxruntime
import torch

import simyard
from simyard.checkpoints import Checkpoint, CheckpointMetadata, flatten_sections
from simyard.envs.local import build_env_spec
from simyard.nn.distributions import MaskedCategorical
from simyard.policies import parse_policy
from simyard.policies.actor import PolicyActor

ENV_COUNT = 3  # differs from the batch size of the trace


def create_checkpoint(env_id, policy_values, **env_options):
    """Return a checkpoint of a new policy, with noise on its weights so that no layer is inert."""
    spec = build_env_spec(env_id, env_options)
    torch.manual_seed(0)
    settings = parse_policy(policy_values)
    policy = settings.build(spec)
    for parameter in policy.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    metadata = CheckpointMetadata(
        env=env_id,
        env_version=spec.version,
        env_options=env_options,
        policy=settings.model_dump(),
        recipe={},
        update=1,
        steps=1,
        seconds=1,
    )
    return Checkpoint(metadata, flatten_sections({"policy": policy.state_dict()}))


@torch.inference_mode()
def assert_onnx_matches_policy(content, policy, spec, step_count=60):
    """Play real episodes with both, each with its own hidden state, and compare every output.

    The ONNX side uses onnxruntime alone, as docs/reference/file-formats.md describes.
    """
    session = onnxruntime.InferenceSession(content)
    input_shapes = {each.name: each.shape for each in session.get_inputs()}
    assert {shape[0] for shape in input_shapes.values()} == {"batch"}
    hidden_state = {
        name: np.zeros((ENV_COUNT, *shape[1:]), np.float32)
        for name, shape in input_shapes.items()
        if name.startswith("hidden/")
    }
    actor, slots = PolicyActor(policy, spec, ENV_COUNT, 0, greedy=True), np.arange(ENV_COUNT)
    matches = defaultdict(list)
    with simyard.make(spec.env_id, num_envs=ENV_COUNT, **spec.options) as env:
        step = env.reset()
        for _ in range(step_count):
            arrays = {f"obs/{name}": array for name, array in step.obs.items()} | hidden_state
            arrays |= {f"mask/{head}": mask for head, mask in spec.get_masks(step).items()}
            arrays["alive"] = step.alive
            values = session.run(None, {name: arrays[name] for name in input_shapes})
            outputs = dict(zip((each.name for each in session.get_outputs()), values, strict=True))
            for head, distribution in policy(*actor.build_inputs(step, slots))[0].items():
                if isinstance(distribution, MaskedCategorical):
                    actual, expected = np.exp(outputs[f"logits/{head}"]), distribution.probs[0]
                else:
                    actual, expected = outputs[f"mean/{head}"], distribution.mean[0]
                    log_std = outputs[f"log_std/{head}"]
                    np.testing.assert_allclose(log_std, distribution.log_std[0], atol=1e-5)
                np.testing.assert_allclose(actual, expected, atol=1e-3)
            actions = actor.act(step, slots)
            for head, expected in zip(spec.action_names, actions, strict=True):
                matches[head].append(np.isclose(outputs[f"action/{head}"], expected, atol=1e-3))
            step = env.step(spec.group_by_head(actions))
            actor.reset_hidden_state(step.ended)
            for name in hidden_state:
                hidden_state[name] = outputs[f"next_{name}"] * ~step.ended[:, None, None]
    for head, is_equal in matches.items():  # Rounding may break an exact tie the other way.
        assert np.mean(is_equal) > 0.99, head
