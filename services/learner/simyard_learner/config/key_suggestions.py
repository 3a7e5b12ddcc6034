"""Suggests a recipe key for an abbreviation, another library's name, or a key in a wrong table."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from itertools import accumulate
from typing import Any, get_args

from simyard import simulators
from simyard.config.documents import flatten_tables
from simyard.config.settings import Settings
from simyard.errors import OptionError
from simyard.store.migrations import RECIPE_KEYS
from simyard_learner.algorithms.base import ALGORITHMS

MAX_SUGGESTIONS = 3
MIN_SIMILARITY = 0.8  # of a misspelled key and one in another table, as difflib measures it

# The names of each setting in common usage, Stable-Baselines3, CleanRL, RLlib, PyMARL and MAPPO.
# A setting's key may be given without its table.
OTHER_NAMES = {
    "learning_rate": "lr alpha actor_lr critic_lr",
    "muon_rate": "muon_lr",
    "muon_decay": "wd weight_decay",
    "schedule": "anneal_lr lr_schedule lr_decay use_linear_lr_decay scheduler",
    "max_gradient_norm": "max_grad_norm grad_norm_clip grad_clip clip_grad_norm",
    "optimiser.kind": "optimizer optim opt",
    "optimiser.epsilon": "adam_eps optim_eps opti_eps eps",
    "objective": "algorithm algo alg learner",
    "env": "env_id env_name environment map map_name scenario task",
    "steps": "total_steps total_timesteps timesteps t_max num_env_steps budget",
    "minutes": "time duration",
    "num_envs": "n_envs envs nenvs batch_size_run n_rollout_threads",
    "rollout_steps": "n_steps num_steps rollout_length rollout_fragment_length horizon",
    "threads": "num_threads n_threads cores cpus num_workers workers",
    "device": "gpu cuda use_cuda",
    "gamma": "discount discount_factor",
    "gae_lambda": "lambda lam lambda_ gae",
    "td_lambda": "lambda lam lambda_",
    "epochs": "n_epochs num_epochs update_epochs ppo_epoch num_sgd_iter",
    "minibatch": "batch_size bs batch minibatch_size mini_batch_size sgd_minibatch_size",
    "clip": "clip_range clip_coef clip_param clip_eps",
    "value_clip": "clip_range_vf vf_clip_param",
    "entropy_weight": "ent_coef entropy_coef entropy_coeff entropy",
    "value_weight": "vf_coef value_coef value_loss_coef vf_loss_coeff",
    "window": "bptt seq_len sequence_length data_chunk_length",
    "buffer": "buffer_size replay_size replay_buffer_size",
    "target_interval": "target_update_interval target_update_freq",
    "initial_epsilon": "epsilon_start exploration_initial_eps",
    "final_epsilon": "epsilon_finish epsilon_end exploration_final_eps",
    "epsilon_steps": "epsilon_anneal_time",
    "mixer_width": "mixing_embed_dim",
    "policy.kind": "model network net architecture",
    "policy.width": "hidden hidden_size hidden_dim rnn_hidden_dim units",
    "policy.depth": "layers num_layers n_layers",
    "policy.memory": "rnn use_rnn recurrent gru lstm",
    "evaluation.interval_steps": "eval_freq eval_interval eval_every test_interval",
    "evaluation.episodes": "eval_episodes n_eval_episodes test_nepisode",
    "checkpoints.every_seconds": "save_freq save_interval checkpoint_interval save_model_interval",
    "maximise": "maximize",
    "behaviours": "behaviors",
}


def list_setting_keys(settings_class: type[Settings], prefix: str = "") -> Iterator[str]:
    """Yield the dotted key of each setting of `settings_class` and of its nested tables."""
    for name, field in settings_class.model_fields.items():
        yield prefix + name
        for field_type in (field.annotation, *get_args(field.annotation)):
            if isinstance(field_type, type) and issubclass(field_type, Settings):
                yield from list_setting_keys(field_type, f"{prefix}{name}.")


def list_env_option_keys(env_id: object) -> list[str]:
    """Return the keys of `env_options` for `env_id`, or for every simulator if it is unknown."""
    try:
        options_classes = [simulators.get_options_class(str(env_id))]
    except OptionError:
        options_classes = [simulator.options for simulator in simulators.SIMULATORS.values()]
    return [f"env_options.{name}" for options in options_classes for name in options.model_fields]


def describe_misplaced_key(values: Mapping[str, Any], known_keys: Collection[str]) -> str | None:
    """Return an error message for the first unknown key of `values` that resembles a known one.

    A key that is only misspelled within its own table is left to that table's validation.
    """
    for key in _list_unknown_keys(values, known_keys):
        table, _, name = key.rpartition(".")
        suggestions = _find_keys_by_name(name, known_keys)
        siblings = [known for known in known_keys if known.rpartition(".")[0] == table]
        sibling_names = [sibling.rpartition(".")[2] for sibling in siblings]
        is_misspelled = _find_similar_names(name, sibling_names)
        if not (suggestions or is_misspelled):
            known_names = {known.rpartition(".")[2] for known in known_keys}
            for similar_name in _find_similar_names(name, known_names):
                suggestions = _find_keys_by_name(similar_name, known_keys)
        if suggestions:
            nearest_keys = [known for known in suggestions if known in siblings] or suggestions
            choices = " or ".join(map(repr, nearest_keys[:MAX_SUGGESTIONS]))
            return f"unknown key {key!r}; did you mean {choices}?"
    return None


def _list_unknown_keys(values: Mapping[str, Any], known_keys: Collection[str]) -> Iterator[str]:
    """Yield the unknown keys, except for those that are free-form or have an error of their own."""
    tables = {key.rpartition(".")[0] for key in known_keys}
    skipped_keys = {"env_options", "training_options", *RECIPE_KEYS, *(ALGORITHMS.keys() - tables)}
    # A setting's value may itself be a dict.
    skipped_keys |= {key for key in known_keys if "." in key and key not in tables}
    for key in flatten_tables({str(name): value for name, value in values.items()}):
        path_prefixes = accumulate(key.split("."), "{}.{}".format)
        # Only the innermost table may be unknown, or the key is from another kind of file.
        is_near_known_table = ".".join(key.split(".")[:-2]) in tables
        if key not in known_keys and is_near_known_table and skipped_keys.isdisjoint(path_prefixes):
            yield key


def _find_keys_by_name(name: str, known_keys: Collection[str]) -> list[str]:
    """Return the keys whose last component is `name`, or that other libraries call `name`."""
    name = name.lower().replace("-", "_")
    endings = [key for key, other_names in OTHER_NAMES.items() if name in other_names.split()]
    return [
        key for ending in (name, *endings) for key in known_keys if f".{key}".endswith(f".{ending}")
    ]


def _find_similar_names(name: str, names: Collection[str]) -> list[str]:
    return difflib.get_close_matches(name.lower()[:200], names, n=1, cutoff=MIN_SIMILARITY)
