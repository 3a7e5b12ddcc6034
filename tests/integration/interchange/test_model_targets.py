"""Other tools' model files as targets: ONNX, on-policy's actor.pt and PyMARL's agent.th."""

import os
from collections import OrderedDict

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from torch import nn

import simyard
from simyard.actors import pymarl
from simyard.cli.export import export_policy
from simyard.errors import OptionError, StoreError
from simyard.evaluation import EvalConfig, evaluate
from simyard.interchange.on_policy import SmacFeatures
from simyard.store import StorePath
from simyard.targets import load_target
from simyard_evaluator.backends import BackendConfig
from simyard_evaluator.db.database import Database
from simyard_evaluator.jobs.celery_app import QueueSettings
from simyard_evaluator.jobs.repository import JobRepository
from simyard_evaluator.jobs.requests import Request
from simyard_evaluator.jobs.shard_leases import ShardLeaseManager
from simyard_evaluator.jobs.submission import JobSubmitter
from simyard_evaluator.workers.shard_runner import ShardRunner
from tests.support.model_files import create_checkpoint

HEADER = '<ir_version: 9, opset_import: ["" : 18, "com.microsoft" : 1]>'
# For battle/3m: counts the steps, and uses the mask's values as logits.
COUNTER = """
g (float[N, 3, 9] "mask/action", float[N, 1] "hidden/count")
    => (float[N, 3, 9] "logits/action", float[N, 1] "next_hidden/count") <float one = {1}> {
    "logits/action" = Mul("mask/action", one)
    "next_hidden/count" = Add("hidden/count", one)
}"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_onnx(text):
    onnx.save(onnx.parser.parse_model(HEADER + text), "a.onnx")


def play_first_step(name, env_id="battle/3m", slot_count=4, greedy=True, **options):
    """Return the first step of the target's env, and the target's actions in it."""
    target = load_target(name, env_id, options)
    with simyard.make(env_id, num_envs=slot_count, **target.spec.options) as env:
        step = env.reset()
    (actions,) = target.make_actor(slot_count, 0, greedy).act(step, np.arange(slot_count))
    return step, actions


def test_own_onnx_logits_are_masked_and_sampled():
    save_onnx(COUNTER.replace("Mul", "Min").replace("{1}", "{0}"))  # all logits are 0
    assert (play_first_step("a.onnx")[1] == 1).all()  # the first legal action
    actions = play_first_step("a.onnx", slot_count=1000, greedy=False)[1]
    frequencies = np.bincount(actions.ravel(), minlength=9) / actions.size
    np.testing.assert_allclose(frequencies, [0, *[0.2] * 5, 0, 0, 0], atol=0.03)


def test_onnx_plays_either_team_against_a_script():
    save_onnx(COUNTER)
    for target, opponent in (("a.onnx", "scripted/kite"), ("scripted/kite", "a.onnx")):
        result = evaluate(
            load_target(target, "battle/3m", {"versus": opponent}), EvalConfig(episodes=2)
        )
        assert result.metrics["length"].mean > 1


@pytest.mark.parametrize(
    ("old", "new", "error_type", "expected_text"),
    [
        ("N, 3, 9", "N, 8, 14", OptionError, r"\[8, 14\], not \[3, 9\]"),
        ("[N,", "[4,", OptionError, "dynamic batch"),
        ("mask/action", "mask/actoin", OptionError, "mask/action"),
        ("logits/action", "scores", OptionError, "logits/action"),
        ("next_hidden/count", "count", OptionError, "next_hidden/count"),
        ("logits/action", "action/action", OptionError, "must be integers"),
        ('Mul("mask/action", one)', 'Div("mask/action", "mask/action")', OptionError, "NaN"),
        ('Mul("mask/action", one)', 'com.microsoft.Gelu("mask/action")', StoreError, "Gelu"),
        ("Mul", "Unknown", StoreError, "Unknown"),
    ],
)
def test_onnx_that_breaks_the_interface_is_refused(old, new, error_type, expected_text):
    save_onnx(COUNTER.replace(old, new))
    with pytest.raises(error_type, match=expected_text):
        play_first_step("a.onnx")


def test_onnx_with_external_data_is_refused(tmp_path):
    model = onnx.parser.parse_model(HEADER + COUNTER)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([1]), "one"))
    onnx.save(model, "a.onnx", save_as_external_data=True, location="a.data", size_threshold=0)
    assert (tmp_path / "a.data").is_file()
    with pytest.raises(StoreError, match="external_data=False"):
        load_target("a.onnx", "battle/3m", {})


@pytest.mark.parametrize("name", ["a.onnx", "a.pt", "a.th"])
@pytest.mark.parametrize("content", [b"", b"not a model"])
def test_damaged_file_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(StoreError, match=name):
        load_target(name, "battle/3m", {})


@pytest.mark.parametrize("is_zip", [True, False])
def test_pickle_with_code_is_not_executed(tmp_path, is_zip):
    class DirectoryMaker:
        def __reduce__(self):
            return os.mkdir, ("created",)

    torch.save({"weight": DirectoryMaker()}, "actor.pt", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(StoreError, match="more than weights"):
        load_target("actor.pt", "battle/3m", {})
    assert not (tmp_path / "created").exists()


def test_file_of_torch_before_1_6_loads():
    weights = pymarl.Network(42, 8, 9, recurrent=True).state_dict()
    weights["fc2.weight"] = torch.randn(9, 10).T[1:9].T  # with strides and an offset
    weights["fc1.bias"] = weights["fc1.bias"].double()
    torch.save(weights, "agent.th", _use_new_zipfile_serialization=False)
    loaded = pymarl.Network.load(StorePath.from_location("agent.th")).state_dict()
    torch.testing.assert_close(loaded, weights, rtol=0, atol=0, check_dtype=False)


def save_actor(input_size, output_size, activation=nn.ReLU, head="linear"):
    """Save random weights under on-policy's names, and return their first step as a function."""
    torch.manual_seed(0)
    layers = OrderedDict()
    layers["base.feature_norm"] = nn.LayerNorm(input_size)
    for name, size in (("base.mlp.fc1", input_size), ("base.mlp.fc2.0", 8)):
        layers[name] = nn.Sequential(nn.Linear(size, 8), activation(), nn.LayerNorm(8))
    layers["rnn.rnn"], layers["rnn.norm"] = nn.GRU(8, 8, num_layers=2), nn.LayerNorm(8)
    layers[f"act.action_out.{head}"] = nn.Linear(8, output_size)
    weights = {"base.mlp.fc_h.0.weight": torch.zeros(8, 8)}
    if head != "linear":
        weights["act.action_out.logstd._bias"] = torch.zeros(output_size, 1)
    for name, layer in layers.items():
        weights |= layer.state_dict(prefix=f"{name}.")
    torch.save(weights, "actor.pt")

    def compute_outputs(obs):
        values = torch.from_numpy(obs).flatten(0, 1)
        for layer in layers.values():
            values = layer(values[None])[0][0] if isinstance(layer, nn.GRU) else layer(values)
        return values.detach().numpy().reshape(*obs.shape[:2], -1)

    return compute_outputs


@pytest.mark.parametrize(("name", "activation"), [("relu", nn.ReLU), ("tanh", nn.Tanh)])
def test_on_policy_actor_takes_best_legal_action(name, activation):
    compute_outputs = save_actor(92, 11, activation)
    step, actions = play_first_step("actor.pt", "battle/protoss_5_vs_5", 32, activation=name)
    expected = np.where(step.mask, compute_outputs(step.obs["agent"]), -np.inf).argmax(-1)
    np.testing.assert_array_equal(actions, expected)


def test_continuous_on_policy_actor_takes_its_mean():
    compute_outputs = save_actor(3, 1, head="fc_mean")
    step, actions = play_first_step("actor.pt", "gymnasium/Pendulum-v1", workers=0)
    expected = compute_outputs(step.obs["observation"]).clip(-2, 2)
    np.testing.assert_allclose(actions, expected, atol=1e-6)


@pytest.mark.parametrize("frame_count", [1, 4])
def test_on_policy_actor_with_smac_layout_plays(frame_count):
    save_actor(64 * frame_count, 9)  # on-policy's size for 3m
    result = evaluate(load_target("actor.pt", "battle/3m", {}), EvalConfig(episodes=2))
    assert result.metrics["length"].mean > 1


def test_smac_features_hand_computed():
    with simyard.make("battle/2m_vs_1z") as env:
        features = SmacFeatures(env.spec)
    moves, enemy, ally, own = [1, 2, 3, 4], [5, 6, 7, 8, 9, 10], [1, 11, 12, 13, 14], [15]
    obs = np.float32([[moves + enemy + ally + own, [0] * 16]])
    last_actions = np.eye(7)[[[2, 6]]]
    rows = features.convert_obs(obs, np.array([[True, False]]), last_actions)[0]
    own_action, ally_action = last_actions[0].tolist()
    expected = [*ally, *ally_action, *enemy, *moves, 1, 0, 0, 0, *own, *own_action, 1, 0]
    assert rows.tolist() == [expected, [0] * (len(expected) - 1) + [1]]


@pytest.mark.parametrize(
    ("sizes", "options", "expected_text"),
    [
        ((31, 9), {}, "31 inputs"),
        ((30, 10), {}, "10 discrete"),
        ((30, 9), {"activation": "rlu"}, "relu"),
    ],
)
def test_on_policy_actor_that_does_not_fit_is_refused(sizes, options, expected_text):
    save_actor(*sizes)
    with pytest.raises(OptionError, match=expected_text):
        load_target("actor.pt", "battle/3m", options)


@pytest.mark.parametrize("has_last_action", [True, False])
def test_pymarl_export_scores_like_its_checkpoint(has_last_action):
    values = {"kind": "q_network", "width": 16, "last_action": has_last_action}
    create_checkpoint("battle/2s3z", values).save(StorePath.from_location("a.safetensors"))
    export_policy("a.safetensors", "agent.th")
    network = pymarl.Network(80 + 11 * has_last_action + 5, 16, 11, recurrent=True)
    network.load_state_dict(torch.load("agent.th"))
    torch.optim.RMSprop(network.parameters()).load_state_dict(torch.load("opt.th"))
    exported, original = (
        evaluate(load_target(name, "battle/2s3z", {}), EvalConfig(episodes=8)).metrics
        for name in ("agent.th", "a.safetensors")
    )
    assert exported == original


def test_evaluator_caches_onnx_result_by_content(tmp_path):
    store, settings = StorePath.from_location(tmp_path), QueueSettings()
    backend_config = BackendConfig(store, None, None)
    backend_config.local_directory.mkdir(parents=True)
    database = Database(backend_config)
    database.migrate()
    submitter = JobSubmitter(store, JobRepository(database))
    leases = ShardLeaseManager(database, settings)
    request = Request(
        target="a.onnx", options={"max_steps": 3}, trial=EvalConfig(episodes=1), key="k"
    )

    def submit_model(text):
        model = onnx.parser.parse_model(HEADER + text)
        onnx.helper.set_model_props(model, {"simyard.env": "battle/3m"})
        onnx.save(model, "a.onnx")
        job = submitter.submit_job(request)
        return job.id, job.state

    assert submit_model(COUNTER) == (1, "queued")
    ShardRunner(leases, leases.claim_shard("worker"), store, settings).run()
    assert submit_model(COUNTER) == (1, "done")
    assert submit_model(COUNTER.replace("{1}", "{2}")) == (2, "queued")
    database.engine.dispose()
