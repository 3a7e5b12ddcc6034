"""`simyard_learner.train`, as a script or a notebook calls it, and `init_from`."""

import asyncio
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from typer.testing import CliRunner

import simyard_learner
from simyard import targets
from simyard.checkpoints import Checkpoint
from simyard.cli.main import build_app
from simyard.errors import NotFoundError, OptionError
from simyard.store import StorePath
from simyard_learner import train
from tests.support.plugins import POLICY_SOURCE, TINY_RECIPE
from tests.support.training import open_run, read_last_tensors

FROZEN = {"optimiser.learning_rate": 1e-30, "steps": 32}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """The result of training TINY_RECIPE without interruption."""
    return train(TINY_RECIPE, tmp_path_factory.mktemp("api") / "run")


def load_checkpoint(path):
    return Checkpoint.load(StorePath.from_location(path))


def test_result_describes_run(reference):
    assert (reference.update, reference.steps, reference.is_finished) == (3, 96, True)
    assert [row["steps"] for row in reference.history] == [32, 64, 96]
    weights = load_checkpoint(reference.checkpoint).get_section("policy")
    torch.testing.assert_close(reference.policy.state_dict(), weights)
    assert targets.load_target(reference.directory, None, {}).name == reference.checkpoint


def test_function_and_command_train_same_weights(tmp_path):
    overrides = {"steps": 64, "num_envs": 4, "rollout_steps": 8, "ppo.epochs": 2, "threads": 1}
    train("snake-quick", tmp_path / "function", overrides)
    options = [f"--set={key}={value}" for key, value in overrides.items()]
    arguments = ["train", "snake-quick", f"--out={tmp_path / 'command'}", *options]
    CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
    assert read_last_tensors(tmp_path / "function") == read_last_tensors(tmp_path / "command")


def test_trains_inside_event_loop_of_another_thread(reference, tmp_path):
    async def train_in_loop():
        return train(TINY_RECIPE, tmp_path)

    with ThreadPoolExecutor(1) as executor:
        executor.submit(asyncio.run, train_in_loop()).result()
    assert read_last_tensors(tmp_path) == read_last_tensors(reference.directory)


def test_process_settings_neither_matter_nor_change(reference, tmp_path):
    handler, random_state = signal.getsignal(signal.SIGINT), torch.get_rng_state()
    try:
        torch.set_num_threads(2)
        torch.set_default_dtype(torch.float64)
        with torch.inference_mode():
            train(TINY_RECIPE, tmp_path)
            assert torch.is_inference_mode_enabled()
        assert (torch.get_num_threads(), torch.get_default_dtype()) == (2, torch.float64)
    finally:
        torch.set_num_threads(1)
        torch.set_default_dtype(torch.float32)
    assert signal.getsignal(signal.SIGINT) is handler
    assert torch.get_rng_state().equal(random_state)
    assert read_last_tensors(tmp_path) == read_last_tensors(reference.directory)


def raise_keyboard_interrupt(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("on_update", "error_type"),
    [
        (lambda _: signal.raise_signal(signal.SIGINT), KeyboardInterrupt),
        (raise_keyboard_interrupt, KeyboardInterrupt),
        (lambda row: row["absent"], KeyError),
    ],
)
def test_interruption_saves_checkpoint_that_resumes_exactly(
    reference, tmp_path, on_update, error_type
):
    with pytest.raises(error_type):
        train(TINY_RECIPE, tmp_path, {"checkpoints.every_seconds": 999}, on_update=on_update)
    assert open_run(tmp_path).list_updates() == [1]
    train(TINY_RECIPE, tmp_path, resume=True)
    assert read_last_tensors(tmp_path) == read_last_tensors(reference.directory)


def test_stop_iteration_ends_training_early(tmp_path):
    def stop_at_second_update(row):
        if row["update"] == 2:
            raise StopIteration

    result = train(TINY_RECIPE, tmp_path, on_update=stop_at_second_update)
    assert (result.update, result.is_finished) == (2, False)


def test_class_defined_in_notebook_trains(tmp_path, isolated_registries):
    exec(POLICY_SOURCE, {"__name__": "__main__"})
    result = train(TINY_RECIPE, tmp_path, {"policy.kind": "linear"})
    assert type(result.policy).__name__ == "LinearPolicy"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((3, "run"), "a recipe is .* not 3"),
        ((None, "run"), "name a recipe"),
        (("snake", None), "output_directory .* not None"),
        (("snake", "run", ["steps=1"]), "overrides must be a dict"),
        (("snake", "run", {"ppo.clp": 1}), "did you mean 'clip'"),
        (({"base": "snak"}, "run"), "did you mean 'snake'"),
        (("snake", "store/.evaluator/run"), r"\.evaluator is reserved"),
        (("snake", "store/.learners/run"), r"\.learners is reserved"),
    ],
)
def test_invalid_argument_is_named_and_writes_nothing(tmp_path, monkeypatch, arguments, expected):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OptionError, match=expected):
        simyard_learner.train(*arguments)
    assert list(tmp_path.iterdir()) == []


def test_init_from_starts_from_weights_with_fresh_progress(reference, tmp_path):
    result = train(TINY_RECIPE, tmp_path, FROZEN | {"init_from": reference.directory, "seed": 1})
    torch.testing.assert_close(result.policy.state_dict(), reference.policy.state_dict())
    assert (result.update, result.steps) == (1, 32)


def test_init_from_sets_target_network(tmp_path):
    overrides = {"num_envs": 2, "rollout_steps": 2, "steps": 4, "env": "battle/3m", "device": "cpu"}
    overrides |= {"ddpg": {"buffer": 16, "minibatch": 2}, "optimiser.learning_rate": 1e-30}
    source = train("bicnet-paper", tmp_path / "source", overrides)
    overrides |= {"seed": 1, "init_from": source.checkpoint}
    result = train("bicnet-paper", tmp_path / "run", overrides)
    target_weights = load_checkpoint(result.checkpoint).get_section("algorithm/target")
    torch.testing.assert_close(target_weights, source.policy.state_dict())


def test_resume_needs_no_source_and_keeps_its_digest(reference, tmp_path):
    source = shutil.copy(reference.checkpoint, tmp_path / "source.safetensors")
    whole = train(TINY_RECIPE, tmp_path / "whole", {"init_from": source})
    with pytest.raises(KeyboardInterrupt):
        train(
            TINY_RECIPE, tmp_path / "run", {"init_from": source}, on_update=raise_keyboard_interrupt
        )
    source.unlink()
    resumed = train(TINY_RECIPE, tmp_path / "run", {"init_from": source}, resume=True)
    assert read_last_tensors(resumed.directory) == read_last_tensors(whole.directory)
    whole_digest, resumed_digest = (
        load_checkpoint(result.checkpoint).metadata.initial_weights_digest
        for result in (whole, resumed)
    )
    assert resumed_digest == whole_digest != ""


@pytest.mark.parametrize(
    ("overrides", "error_type", "expected"),
    [
        ({"policy.width": 9}, OptionError, r"is \[[\d, ]*8[\d, ]*\], not \[[\d, ]*9[\d, ]*\]"),
        ({"policy.depth": 3}, OptionError, r"its trunk\S+ is absent, not \[8, 8\]"),
        ({"policy.kind": "twin"}, OptionError, "kind mlp.* policy.kind is twin"),
        ({"init_from": "random"}, OptionError, "'random' is not a trained policy"),
        ({"init_from": "absent"}, NotFoundError, "no run or checkpoint at .*absent"),
    ],
)
def test_unusable_init_from_is_named(reference, tmp_path, overrides, error_type, expected):
    with pytest.raises(error_type, match=f"^init_from: .*{expected}"):
        train(TINY_RECIPE, tmp_path / "run", {"init_from": reference.directory} | overrides)
    assert not (tmp_path / "run").exists()
