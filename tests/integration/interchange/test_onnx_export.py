"""Exported ONNX files, compared with their policies over real episodes."""

import json

import onnx
import pytest
import torch

from simyard import targets
from simyard.checkpoints import Checkpoint
from simyard.cli.export import export_policy
from simyard.envs.local import build_env_spec
from simyard.errors import OptionError
from simyard.evaluation import EvalConfig, evaluate
from simyard.interchange.onnx_export import export_onnx
from simyard.policies import POLICIES
from simyard.policies.mlp import MlpPolicy
from simyard.store import StorePath
from tests.support.model_files import assert_onnx_matches_policy, create_checkpoint

SMALL = {"width": 8}
# The env, the policy's settings and the env's options.
FAST_CASES = {
    "q_network": ("battle/3m", {"kind": "q_network", **SMALL}, {}),
    "continuous": ("gymnasium/Pendulum-v1", {"kind": "general", **SMALL}, {"workers": 0}),
}
SLOW_CASES = {
    "mlp": ("battle/2s3z", {"kind": "mlp", "memory": 8, "critic_reads": ["state"], **SMALL}, {}),
    "mappo_paper": ("battle/2s3z", {"kind": "mappo_paper"}, {"obs_agent_state": True}),
    "general": ("battle/2s3z", {"kind": "general", "memory": 8, **SMALL}, {}),
    "image": ("snake", {"kind": "general", **SMALL}, {}),
    "categories": ("gymnasium/FrozenLake-v1", {"kind": "general", **SMALL}, {"workers": 0}),
    "entity": ("battle/MMM", {"kind": "entity", "width": 16}, {}),
    "commnet": ("battle/3m", {"kind": "bicnet", "links": "mean", "memory": 8, "layers": 2}, {}),
    "pairwise": ("battle/3m", {"kind": "bicnet", "links": "full", "sharing": "none"}, {}),
    "by_role": ("battle/2s3z", {"kind": "bicnet", "sharing": "by_role"}, {"obs_roles": True}),
    "bicnet_paper": ("battle/MMM", {"kind": "bicnet_paper", **SMALL}, {}),
    "hatt": (
        "capcoal",
        {"kind": "hatt", "memory": 8, "special": "typed", "context": ["setctx"]},
        {},
    ),
    "split_head": ("delivcoal", {"kind": "hatt", "special": "split_head"}, {}),
    "flat": ("capcoal", {"kind": "flat"}, {}),
    "window": ("snake", {"kind": "window", "mask_reverse_move": True}, {"view": "cells"}),
    "residual": ("snake", {"kind": "residual", "channels": 4, **SMALL}, {"view": "cells"}),
    "centered": ("snake", {"kind": "residual", "channels": 4, "radius": 3}, {"view": "cells"}),
}
SLOW_PRETRAINED = sorted(targets.list_pretrained_files().keys() - {"fbts"})


def mark_slow(names):
    return [pytest.param(name, marks=pytest.mark.full) for name in names]


def check_export(checkpoint):
    metadata = checkpoint.metadata
    spec = build_env_spec(metadata.env, metadata.env_options)
    content = export_onnx(checkpoint.policy(spec), spec, metadata)
    onnx.checker.check_model(content)
    assert_onnx_matches_policy(content, checkpoint.policy(spec), spec)


@pytest.mark.parametrize("case", [*FAST_CASES, *mark_slow(SLOW_CASES)])
def test_onnx_matches_new_policy(case):
    env_id, policy_values, env_options = (FAST_CASES | SLOW_CASES)[case]
    check_export(create_checkpoint(env_id, policy_values, **env_options))


@pytest.mark.parametrize("name", ["fbts", *mark_slow(SLOW_PRETRAINED)])
def test_onnx_matches_pretrained_policy(name):
    check_export(Checkpoint.load(targets.list_pretrained_files()[name]))


def test_cases_cover_every_policy_kind():
    kinds = {values["kind"] for _, values, _ in (FAST_CASES | SLOW_CASES).values()}
    files = targets.list_pretrained_files().values()
    kinds |= {Checkpoint.load(file).metadata.policy["kind"] for file in files}
    assert kinds == {kind for kind in POLICIES if not POLICIES.get_plugin(kind)}


@pytest.fixture(scope="module")
def exported_directory(tmp_path_factory):
    """Holds a recurrent policy with a recurrent central critic, as a checkpoint and as ONNX."""
    directory = tmp_path_factory.mktemp("exported")
    checkpoint = create_checkpoint("battle/3m", {"kind": "general", "memory": 8, **SMALL})
    checkpoint.save(StorePath.from_location(directory / "a.safetensors"))
    export_policy(
        str(directory / "a.safetensors"), str(directory / "a.onnx"), None, ["max_steps=20"]
    )
    return directory


def test_onnx_omits_critic_inputs_and_records_env(exported_directory):
    model = onnx.load(exported_directory / "a.onnx")
    inputs = {value.name for value in model.graph.input}
    assert inputs == {"obs/agent", "mask/action", "alive", "hidden/gru"}
    outputs = {value.name for value in model.graph.output}
    assert outputs == {"action/action", "logits/action", "next_hidden/gru"}
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert metadata["simyard.env"] == "battle/3m"
    assert json.loads(metadata["simyard.env_options"])["max_steps"] == 20
    assert b"site-packages" not in (exported_directory / "a.onnx").read_bytes()


def test_onnx_target_scores_like_its_checkpoint(exported_directory):
    results = [
        evaluate(
            targets.load_target(str(exported_directory / name), None, options),
            EvalConfig(episodes=8),
        )
        for name, options in (("a.onnx", {}), ("a.safetensors", {"max_steps": 20}))
    ]
    assert results[0].metrics == results[1].metrics


@pytest.mark.parametrize(
    ("method", "replacement", "expected_text"),
    [
        ("preprocess_obs", lambda self, obs: {"twice": 2 * obs["agent"]}, "preprocess_tensors"),
        ("forward", lambda self, inputs, _: inputs.alive.numpy(), "cannot export the policy mlp"),
    ],
)
def test_untraceable_policy_is_refused(monkeypatch, method, replacement, expected_text):
    checkpoint, spec = (
        create_checkpoint("battle/3m", {"kind": "mlp"}),
        build_env_spec("battle/3m", {}),
    )
    monkeypatch.setattr(MlpPolicy, method, replacement)
    with pytest.raises(OptionError, match=expected_text):
        export_onnx(checkpoint.policy(spec), spec, checkpoint.metadata)
    assert not torch.compiler.is_exporting()


@pytest.mark.parametrize(
    ("target", "name", "assignments", "expected_text"),
    [
        ("random", "a.onnx", None, "random"),
        ("pretrained/bicnet-3m", "a.th", None, "q_network"),
        ("pretrained/bicnet-3m", "a.onnx", ["message_delay=1"], "message_delay"),
        ("pretrained/bicnet-3m", "a.safetensors", ["max_steps=1"], "--set"),
    ],
)
def test_invalid_export_writes_nothing(tmp_path, target, name, assignments, expected_text):
    with pytest.raises(OptionError, match=expected_text):
        export_policy(target, str(tmp_path / name), None, assignments)
    assert not list(tmp_path.iterdir())
