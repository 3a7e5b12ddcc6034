"""Converts the content of stored files from an older format to the current one.

The tables below are data: each row maps a name of format 1 to its name in format 2. A change that
is not a rename is a function, listed in `_MIGRATIONS`. Stored files are never rewritten.
"""

import copy
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

FORMAT = 2

type Document = dict[str, Any]
type DocumentKind = Literal["checkpoint", "run", "score", "replay", "evaluation", "run_queue"]
type Renames = Mapping[str, str]
type Transform = Callable[[Document], None]

# A key's dotted path, and its new name within the same table. Rows apply in order.
RECIPE_KEYS: Renames = {
    "replay": "start_states",
    "start_states.share": "failure_fraction",
    "start_states.win_share": "win_fraction",
    "start_states.late_share": "late_fraction",
    "start_states.opening_share": "opening_fraction",
    "start_states.won_by": "success_metric",
    "start_states.every": "snapshot_interval",
    "start_states.youngest": "min_steps_before_end",
    "start_states.oldest": "max_steps_before_end",
    "start_states.pool": "pool_size",
    "self_play.past_share": "past_opponent_fraction",
    "self_play.snapshot_every": "snapshot_interval",
    "self_play.pool": "pool_size",
    "self_play.quality_rate": "quality_learning_rate",
    "ppo.teach_boost": "imitation_lr_scale",
    "ddpg.updates": "gradient_steps",
    "avi.updates": "gradient_steps",
    "avi.random_share": "epsilon",
    "sl.updates": "gradient_steps",
    "sl.pairs": "demonstration_count",
    "fbts.opening": "max_random_prefix_steps",
    "fbts.kept_share": "value_sample_fraction",
    "fbts.random_share": "random_action_fraction",
    "fbts.flattening": "logit_decay",
}

# The keys of a recipe's `policy` table, by policy kind.
_SNAKE_KEYS = {"three_moves": "mask_reverse_move", "danger_weight": "collision_loss_weight"}
POLICY_KEYS: Mapping[str, Renames] = {
    "mlp": {"reads": "obs_keys"},
    "twin": {
        "reads": "obs_keys",
        "actor": "actor_widths",
        "critic": "critic_widths",
        "first_chances": "initial_action_probabilities",
    },
    "bicnet": {"reads": "obs_keys"},
    "bicnet_paper": {"boldness": "initial_attack_bias", "noise": "noise_std"},
    "window": _SNAKE_KEYS,
    "lanes": _SNAKE_KEYS,
    "residual": _SNAKE_KEYS,
}

# Env options, by env id.
ENV_OPTIONS: Mapping[str, Renames] = {
    "snake": {"patience": "starvation_timeout"},
    "capcoal": {"patience": "wait_timeout"},
}

SCORE_KEYS: Renames = {"merit": "selection_score"}
REPLAY_KEYS: Renames = {
    "player": "target",
    "measures": "episode_metrics",
    "chances": "win_probabilities",
}
QUEUED_RUN_KEYS: Renames = {
    "begun": "has_directory",
    "checkpoint": "checkpoint_update",
    "deaths": "crash_count",
}

# A regular expression for the leading components of a checkpoint's tensor key, and its
# replacement. Rows apply in order.
TENSOR_KEYS: Renames = {
    "optimiser": "optimizer",
    "objective": "algorithm",
    "algorithm/spread": "algorithm/advantage_rms",
    "algorithm/digest": "algorithm/data_digest",
    "algorithm/buffer/raw": "algorithm/buffer/continuous_actions",
    "algorithm/features/marks": "algorithm/features/embedding_indices",
    "algorithm/features/room": "algorithm/features/free_space",
    "algorithm/features/deadly": "algorithm/features/collision_labels",
    "(algorithm|algorithm/buffer)/usable": r"\1/valid",
    "(algorithm|algorithm/buffer)/added": r"\1/added_row_count",
    "collector/worlds": "collector/env_snapshots",
    "collector/memory": "collector/hidden_states",
    "collector/first": "collector/episode_starts",
    "collector/starts": "collector/start_states",
    "collector/start_states/counts": "collector/start_states/counters",
    "collector/start_states/now": "collector/start_states/step_count",
    "league": "opponent_pool",
    "opponent_pool/versions": "opponent_pool/statistics",
    "opponent_pool/counts": "opponent_pool/counters",
    "opponent_pool/opponents": "opponent_pool/opponent_ids",
    "opponent_pool/memory": "opponent_pool/hidden_states",
}

# The same for the keys of a policy's `state_dict`, by policy kind. They apply in each section that
# holds a copy of the policy.
_POLICY_SECTION = re.compile(r"(policy|algorithm/target|opponent_pool/\d+)/(.+)")
_ENCODER_WEIGHTS = {
    r"(.*encoder)\.own\.copies": r"\1.agent_layer.group_layers",
    r"(.*encoder)\.common": r"\1.team_layer",
}
_ALLOCATION_WEIGHTS = {
    "memory": "rnn",
    "recalled": "rnn_projection",
    r"critic\.tables": "critic.table_encoders",
}
_WINDOW_WEIGHTS = {
    "danger": "collision_head",
    "window": "window_encoder",
    "marks": "embeddings",
    "order": "order_encoder",
}
WEIGHT_KEYS: Mapping[str, Renames] = {
    "mlp": {"memory": "rnn", "central": "critic_encoder", **_ENCODER_WEIGHTS},
    "bicnet": {
        "memory": "rnn",
        "links": "communication_layers",
        r"(communication_layers\.\d+)\.speak": r"\1.message_encoder",
        r"(communication_layers\.\d+)\.absorb": r"\1.update_layer",
        r"(communication_layers\.\d+)\.pairs": r"\1.pair_weights",
        r"heads\.copies": "heads.group_layers",
        **_ENCODER_WEIGHTS,
    },
    "bicnet_paper": {r"(actor|critic)\.links": r"\1.communication_layer", **_ENCODER_WEIGHTS},
    "flat": _ALLOCATION_WEIGHTS,
    "hatt": {
        "ego": "ego_encoder",
        "others": "teammate_encoder",
        "tasks": "task_encoder",
        "member": "member_projection",
        "types": "kind_embedding",
        r"(decoder|special_decoder)\.(agent|slot|pair)": r"\1.\2_projection",
        **_ALLOCATION_WEIGHTS,
    },
    "five": {
        "senses": "encoder",
        r"encoder\.standard": "encoder.normalizers",
        r"encoder\.(minimap|terrain|unit)": r"encoder.\1_encoder",
        r"encoder\.(hero|lane)": r"encoder.\1_embedding",
        r"encoder\.groups": "encoder.group_layers",
        r"encoder\.heroic": "encoder.hero_projections",
        r"(encoder\..+)\.standard": r"\1.normalizer",
        r"(encoder\..+)\.first": r"\1.input_layer",
        r"(encoder\..+)\.second": r"\1.output_layer",
        r"(encoder\..+)\.updates": r"\1.update_count",
        "fuse_own": "hero_fusion",
        "fuse_shared": "team_fusion",
        "core": "lstm",
        "gate": "query_gate",
    },
    "window": _WINDOW_WEIGHTS,
    "lanes": {"habits": "position_logit_bias", **_WINDOW_WEIGHTS},
    "residual": {
        "danger": "collision_head",
        "first": "stem",
        "halving": "downsample",
        "last": "channel_reduction",
    },
}

# The name of the one hidden state that format 1 stored, for the policy kinds without a GRU.
HIDDEN_STATE_NAMES: Renames = {"five": "lstm", "bicnet_paper": "exploration_noise"}


def migrate(kind: DocumentKind, document: Mapping[str, Any], version: int) -> Document:
    """Return `document`, which was stored in format `version`, in the current format.

    The argument is not modified. A document of the wrong structure passes through, so that its
    reader reports the damage. The kinds are:

    - "checkpoint": the header's "metadata" as a dict, and the "tensors" by key;
    - "run", "score", "replay", "run_queue": the content of that JSON file;
    - "evaluation": a job's result, or any other table with an "env" and its "options".
    """
    # Tensors are renamed or replaced but never modified, so they need no copy.
    result = {
        key: dict(value) if (kind, key) == ("checkpoint", "tensors") else copy.deepcopy(value)
        for key, value in document.items()
    }
    for old_version in range(version, FORMAT):
        for transform in _MIGRATIONS[old_version][kind]:
            transform(result)
    return result


def get_metadata_key(version: int) -> str:
    """Return the key of the metadata in the header of a checkpoint of format `version`."""
    return "about" if version == 1 else "metadata"


def get_renamed_recipe_keys(table_path: str) -> dict[str, str]:
    """Return the former keys of the recipe table at `table_path`, with their new names."""
    return {
        old_path.rpartition(".")[2]: new_key
        for old_path, new_key in RECIPE_KEYS.items()
        if old_path.rpartition(".")[0] == table_path
    }


def restore_original_keys(overrides: Mapping[str, Any]) -> Document:
    """Return the recipe `overrides` with every renamed key spelled as in format 1.

    A digest of the result does not change when a key is renamed, so it can name a directory.
    """
    result = copy.deepcopy(dict(overrides))
    renames = list(RECIPE_KEYS.items())
    for table_path, tables in (
        ("policy", POLICY_KEYS),
        ("env_options", ENV_OPTIONS),
        ("training_options", ENV_OPTIONS),
    ):
        for table in tables.values():
            renames += [(f"{table_path}.{old_key}", new_key) for old_key, new_key in table.items()]
    for old_path, new_key in reversed(renames):
        table_path, _, old_key = old_path.rpartition(".")
        _rename_keys({new_key: old_key}, _get_table(result, table_path))
    return result


def _get_table(document: Document, path: str) -> Document:
    """Return the table at the dotted `path`, or a detached empty one if there is none."""
    table: object = document
    for key in filter(None, path.split(".")):
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}


def _apply_at(path: str, *transforms: Transform) -> Transform:
    """Return a transform that applies `transforms` to the table at the dotted `path`."""

    def apply_transforms(document: Document) -> None:
        for transform in transforms:
            transform(_get_table(document, path))

    return apply_transforms


def _rename_keys(renames: Renames, document: Document) -> None:
    for old_path, new_key in renames.items():
        table_path, _, old_key = old_path.rpartition(".")
        table = _get_table(document, table_path)
        if old_key in table:
            table[new_key] = table.pop(old_key)


def _rename_policy_keys(policy: Document) -> None:
    _rename_keys(POLICY_KEYS.get(str(policy.get("kind")), {}), policy)


def _rename_env_options(options_key: str, document: Document) -> None:
    """Rename the keys of the table `options_key`, which holds options of the document's "env"."""
    _rename_keys(ENV_OPTIONS.get(str(document.get("env")), {}), _get_table(document, options_key))


def _migrate_queued_runs(run_queue: Document) -> None:
    entries = run_queue.get("runs")
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict):
            _rename_keys(QUEUED_RUN_KEYS, entry)
            _apply_at("recipe", *_RECIPE_TRANSFORMS)(entry)
            if entry.get("state") == "open":
                entry["state"] = "queued"


def _replace_prefixes(renames: Renames, key: str) -> str:
    for pattern, replacement in renames.items():
        key = re.sub(rf"^(?:{pattern})(?=[./]|$)", replacement, key)
    return key


def _rename_tensors(checkpoint: Document) -> None:
    weight_renames = WEIGHT_KEYS.get(checkpoint["metadata"]["policy"]["kind"], {})
    tensors = {}
    for old_key, tensor in checkpoint["tensors"].items():
        key = _replace_prefixes(TENSOR_KEYS, old_key)
        weight_match = _POLICY_SECTION.fullmatch(key)
        if weight_match:
            key = f"{weight_match[1]}/{_replace_prefixes(weight_renames, weight_match[2])}"
        tensors[key] = tensor
    checkpoint["tensors"] = tensors


def _name_hidden_states(checkpoint: Document) -> None:
    """Key each hidden state by its content. A policy that has none stored an empty tensor."""
    metadata, tensors = checkpoint["metadata"], checkpoint["tensors"]
    name = HIDDEN_STATE_NAMES.get(metadata["policy"]["kind"], "gru")
    if _get_table(metadata, "recipe").get("objective") in ("fbts", "avi"):
        name = "prefix_steps"
    for key in tensors.keys() & {"collector/hidden_states", "opponent_pool/hidden_states"}:
        tensor = tensors.pop(key)
        if tensor.numel():
            tensors[f"{key}/{name}"] = tensor


def _drop_default_precision(policy: Document) -> None:
    """Remove the former default of `bfloat16`, which now depends on the device."""
    if policy.get("bfloat16") is False:
        del policy["bfloat16"]


def _add_final_row_counts(checkpoint: Document) -> None:
    """Record that a replay buffer holds no final states. Its truncated steps stay invalid."""
    tensors = checkpoint["tensors"]
    for section in ("algorithm", "algorithm/buffer"):
        added_row_count = tensors.get(f"{section}/added_row_count")
        if added_row_count is not None:
            is_valid = tensors.get(f"{section}/valid")  # absent before the first rollout
            env_count = 0 if is_valid is None else is_valid.shape[1]
            tensors[f"{section}/final_row_counts"] = added_row_count.new_zeros(env_count)


# These apply wherever a complete recipe is stored. A queue entry of an ended run has an empty one.
_RECIPE_TRANSFORMS = (
    partial(_rename_keys, RECIPE_KEYS),
    _apply_at("policy", _rename_policy_keys, _drop_default_precision),
    partial(_rename_env_options, "env_options"),
    partial(_rename_env_options, "training_options"),
)

# For each old format, the transforms that convert each kind of document to the next format. A
# transform modifies its document in place.
_MIGRATIONS: Mapping[int, Mapping[DocumentKind, tuple[Transform, ...]]] = {
    1: {
        "run": (_apply_at("recipe", *_RECIPE_TRANSFORMS),),
        "checkpoint": (
            _apply_at("metadata.recipe", *_RECIPE_TRANSFORMS),
            _apply_at("metadata.policy", _rename_policy_keys),
            _apply_at("metadata", partial(_rename_env_options, "env_options")),
            _rename_tensors,
            _name_hidden_states,
            _add_final_row_counts,
        ),
        "score": (
            partial(_rename_keys, SCORE_KEYS),
            _apply_at("evaluation", partial(_rename_env_options, "options")),
        ),
        "replay": (partial(_rename_keys, REPLAY_KEYS),),
        "evaluation": (partial(_rename_env_options, "options"),),
        "run_queue": (_migrate_queued_runs,),
    },
}
