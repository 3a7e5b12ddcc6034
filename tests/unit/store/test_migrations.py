"""Stored documents of every format convert to the names that the current code reads."""

import copy
import json
from contextlib import ExitStack

import pytest
import safetensors.torch

import simyard
from simyard import simulators
from simyard.checkpoints import Checkpoint
from simyard.runs import Run
from simyard.store import StorePath, migrations
from simyard.targets import list_pretrained_files
from simyard_learner.config import run_config
from simyard_learner.config.recipe import Recipe
from simyard_learner.training.trainer import Trainer
from tests.support import stored_formats
from tests.support.stored_formats import FORMAT_DIRECTORIES, STUDY
from tests.support.studies import read_study_config

each_format = pytest.mark.parametrize("directory", FORMAT_DIRECTORIES, ids=lambda path: path.name)


def get_tensor_bytes(tensors):
    return {key: tensor.numpy().tobytes() for key, tensor in tensors.items()}


@each_format
def test_weight_keys_of_every_policy_kind_migrate_in_module_order(directory):
    kinds = set()
    for line in (directory / "weight_shapes.jsonl").read_text().splitlines():
        migrated = migrations.migrate("checkpoint", json.loads(line), int(directory.name))
        metadata = migrated["metadata"]
        expected_shapes = stored_formats.get_weight_shapes(
            metadata["env"], metadata["env_options"], metadata["policy"]
        )
        # The order matters, because the optimizer's state is stored by parameter index.
        assert list(migrated["tensors"].items()) == list(expected_shapes.items())
        kinds.add(metadata["policy"]["kind"])
    assert kinds >= migrations.WEIGHT_KEYS.keys()


@each_format
@pytest.mark.parametrize("name", stored_formats.TRAINING_STATES)
def test_stored_training_state_loads_whole_and_trains(directory, name):
    path = directory / "training_states" / f"{name}.safetensors"
    checkpoint = Checkpoint.load(StorePath.from_location(path))
    stored_bytes = get_tensor_bytes(safetensors.torch.load_file(path))
    # Self-play pairs slots within an env group, and format 1 runs had at least two groups.
    groups = {"execution": {"env_groups": 2}} if directory.name == "1" else {}
    recipe = Recipe.parse(checkpoint.metadata.recipe | groups, name)
    with ExitStack() as resources:
        trainer = Trainer(recipe, None, resources)
        trainer.load_checkpoint(checkpoint)
        loaded = trainer.create_checkpoint()
        loaded_bytes, expected_bytes = (
            get_tensor_bytes(state.tensors) for state in (loaded, checkpoint)
        )
        assert set(stored_bytes.values()) - {b""} <= set(expected_bytes.values()) | set(
            loaded_bytes.values()
        )
        if loaded.metadata.env_version != checkpoint.metadata.env_version:
            # The episodes restart, so the replay buffer's newest steps have no successors.
            restarted_prefixes = ("collector/", "algorithm/buffer/valid")
            expected_bytes = {
                key: data
                for key, data in expected_bytes.items()
                if not key.startswith(restarted_prefixes)
            }
        assert expected_bytes.items() <= loaded_bytes.items()
        # Format 1 omitted the optimizer's state, all zeros, of parameters that were never stepped.
        for key in loaded_bytes.keys() - checkpoint.tensors.keys():
            assert key.startswith("optimizer/")
            assert not any(loaded_bytes[key])
        trainer.run_update()
    assert trainer.update == 3


@pytest.mark.parametrize(
    ("name", "option", "expected"),
    [("avi", "starvation_timeout", 7), ("advantage_rms", "wait_timeout", 3)],
)
def test_stored_patience_becomes_the_timeout_of_its_env(name, option, expected):
    path = FORMAT_DIRECTORIES[0] / "training_states" / f"{name}.safetensors"
    metadata = Checkpoint.load(StorePath.from_location(path)).metadata
    assert metadata.env_options[option] == metadata.recipe["env_options"][option] == expected


@each_format
def test_stored_study_run_has_current_path_and_recipe_digest(directory, tmp_path):
    run_spec = read_study_config(tmp_path, STUDY).list_cells()[0].training
    run = Run.open(StorePath.from_location(directory / "study" / run_spec.path))
    source = run_config.load_builtin_recipe(run_spec.recipe)
    current_recipe = run_config.build_recipe(source, json.loads(run_spec.settings))
    stored_recipe = Recipe.parse(run.read_metadata()["recipe"], "run.json")
    assert stored_recipe.compute_digest() == current_recipe.compute_digest()


def test_recipe_digest_ignores_setting_added_with_default():
    recipe = run_config.build_recipe(None, {"env": "snake", "steps": 1})
    stored_values = recipe.model_dump()
    del stored_values["ppo"]["gae_lambda"], stored_values["start_states"]
    assert Recipe.parse(stored_values, "").compute_digest() == recipe.compute_digest()


def test_restore_original_keys_reverts_nested_renames_only():
    overrides = {
        "start_states": {"pool_size": 4, "max_steps": 5},
        "policy": {"obs_keys": ["agent"]},
        "training_options": {"wait_timeout": 2},
        "steps": 1,
    }
    assert migrations.restore_original_keys(overrides) == {
        "replay": {"pool": 4, "max_steps": 5},
        "policy": {"reads": ["agent"]},
        "training_options": {"patience": 2},
        "steps": 1,
    }


def test_migrate_keeps_argument_and_names_of_other_policy_kinds():
    stored = {
        "metadata": {"env": "hosted/a", "env_options": {"patience": 1}},
        "tensors": {"policy/memory.weight": 0, "optimiser/adam/0/step": 1},
    }
    stored["metadata"]["policy"] = {"kind": "custom", "reads": "board"}
    original = copy.deepcopy(stored)
    assert migrations.migrate("checkpoint", stored, 1) == {
        "metadata": original["metadata"],
        "tensors": {"policy/memory.weight": 0, "optimizer/adam/0/step": 1},
    }
    assert stored == original


@pytest.mark.parametrize(
    ("env_id", "new_key"), [("snake", "starvation_timeout"), ("capcoal", "wait_timeout")]
)
def test_former_env_option_error_names_new_key(env_id, new_key):
    with pytest.raises(simyard.OptionError, match=f"'patience' was renamed to '{new_key}'"):
        simulators.parse_options(env_id, {"patience": 5})


@pytest.mark.parametrize(
    ("overrides", "new_key"),
    [({"replay": {}}, "start_states"), ({"start_states": {"share": 0.5}}, "failure_fraction")],
)
def test_former_recipe_key_error_names_new_key(overrides, new_key):
    with pytest.raises(simyard.OptionError, match=f"renamed to '{new_key}'"):
        run_config.build_recipe(run_config.load_builtin_recipe("snake"), overrides)


def test_pretrained_policies_are_in_current_format():
    for path in list_pretrained_files().values():
        with safetensors.safe_open(path.local, "pt") as file:
            assert file.metadata()["format"] == str(migrations.FORMAT)
