"""Checkpoints: safetensors files with JSON metadata in the header. Loading executes no code."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor

from simyard.config.returns import CriticConfig, ReturnSettings, compute_budget_fraction
from simyard.errors import OptionError, PluginError, StoreError
from simyard.plugins import Plugin
from simyard.policies import POLICIES, Policy, parse_policy
from simyard.policies.contract import check_plugin_policy
from simyard.registry import ENVS, Registry
from simyard.simulators.python_envs import is_hosted_env
from simyard.specs import EnvSpec
from simyard.store import StorePath, check_format
from simyard.store.migrations import FORMAT, get_metadata_key, migrate

HEADER_SIZE_BYTES = 8  # a safetensors file starts with the size of its header

type PluginRole = Literal["env", "policy", "algorithm"]


class CheckpointMetadata(BaseModel, frozen=True):
    """The env, policy, recipe and training progress that a checkpoint's header records."""

    env: str
    env_version: int
    env_options: dict[str, Any]  # inherited by evaluation; excludes training-only options
    policy: dict[str, Any]
    recipe: dict[str, Any]  # the complete training recipe
    update: int
    steps: int
    seconds: float  # training time
    plugins: dict[PluginRole, Plugin] = {}  # only for messages and cache keys; never imported
    hosted_spec: str = ""  # a hosted env's spec (simyard.envs.local.encode_hosted_spec)
    initial_weights_digest: str = ""  # of the weights that the recipe's `init_from` named

    def require_plugins(self, env_id: str) -> None:
        """Raise PluginError if playing `env_id` needs a plug-in that is not enabled."""
        self.require_plugin("policy", self.policy["kind"], POLICIES)
        if env_id == self.env:
            self.require_plugin("env", self.env, ENVS)

    def require_plugin(self, role: PluginRole, name: str, registry: Registry[Any]) -> None:
        """Raise PluginError if a plug-in supplied `name` in training, and `registry` lacks it."""
        plugin = self.plugins.get(role)
        if plugin and name not in registry and not registry.has_failed(name):
            raise PluginError(
                f"this checkpoint's {role} {name!r} is from the plug-in {plugin}, which is not"
                f" enabled: {plugin.describe_activation()}"
            )

    @property
    def critic_config(self) -> CriticConfig:
        """The discount, failure cost and reward scale in effect at this checkpoint."""
        recipe = self.recipe
        algorithm_settings = recipe.get(recipe["objective"], {})
        if algorithm_settings.get("normalize_returns"):
            raise OptionError(
                "this needs a critic that predicts raw returns, but the checkpoint was trained with"
                f" {recipe['objective']}.normalize_returns = true"
            )
        return_values = {
            key: value
            for key, value in algorithm_settings.items()
            if key in ReturnSettings.model_fields
        }
        settings = ReturnSettings.parse(return_values, recipe["objective"])
        progress = compute_budget_fraction(
            self.steps, self.seconds, recipe["steps"], recipe["minutes"]
        )
        failure_cost = settings.compute_failure_cost(self.steps)
        return CriticConfig(
            settings.compute_discount(progress), failure_cost, settings.reward_scale
        )


@dataclass(frozen=True)
class Checkpoint:
    """A policy's weights and metadata, and optionally the state needed to resume training."""

    metadata: CheckpointMetadata
    """The env, the policy's settings, the recipe and the training progress."""
    tensors: Mapping[str, Tensor]
    """The tensors by "SECTION/KEY". The section "policy" holds the weights."""

    def get_section(self, name: str) -> dict[str, Tensor]:
        """Return the tensors of the section `name`, without the section's prefix."""
        return extract_section(self.tensors, name)

    def policy(self, spec: EnvSpec) -> Policy:
        """Build the trained policy on the CPU for `spec`, which may be another env's.

        Raises OptionError if the stored weights do not have the shapes that `spec` requires.
        """
        self.metadata.require_plugins(spec.env_id)
        policy = parse_policy(self.metadata.policy).build(spec)
        weights = self.get_section("policy")
        mismatch = find_shape_mismatch(weights, policy)
        if mismatch:
            raise OptionError(
                f"this policy was trained on {self.metadata.env} and does not fit {spec.env_id}"
                f" with these options: {mismatch}"
            )
        policy.load_state_dict(weights)
        policy.eval()
        kind = self.metadata.policy["kind"]
        # The plug-in may have been edited since training. A hosted env's server may be absent.
        if POLICIES.get_plugin(kind) and not is_hosted_env(spec.env_id):
            check_plugin_policy(policy, kind, spec)
        return policy

    def extract_policy_checkpoint(self) -> Self:
        """Return a checkpoint with only the policy's weights, which cannot resume training."""
        return type(self)(self.metadata, flatten_sections({"policy": self.get_section("policy")}))

    def save(self, path: StorePath) -> None:
        """Write the checkpoint atomically to `path`, with a checksum in its header."""
        tensors = {
            name: tensor.detach().cpu().contiguous() for name, tensor in self.tensors.items()
        }
        metadata_json = self.metadata.model_dump_json()
        header = {
            "format": str(FORMAT),
            get_metadata_key(FORMAT): metadata_json,
            "sha256": compute_digest(metadata_json, tensors),
        }
        path.write(safetensors.torch.save(tensors, header))

    @classmethod
    def load(cls, path: StorePath) -> Self:
        """Read, verify and migrate the checkpoint at `path`. Raises StoreError if it is damaged."""
        data = path.read()
        try:
            tensors = safetensors.torch.load(data)
            header_size = int.from_bytes(data[:HEADER_SIZE_BYTES], "little")
            header = json.loads(data[HEADER_SIZE_BYTES : HEADER_SIZE_BYTES + header_size])[
                "__metadata__"
            ]
            version = int(header["format"])
            check_format(path, version, FORMAT)
            metadata_json = header[get_metadata_key(version)]
            if header["sha256"] != compute_digest(metadata_json, tensors):
                raise StoreError(f"{path} is damaged: its contents do not match their checksum")
            stored = {"metadata": json.loads(metadata_json), "tensors": tensors}
            content = migrate("checkpoint", stored, version)
            return cls(CheckpointMetadata.model_validate(content["metadata"]), content["tensors"])
        except (safetensors.SafetensorError, ValueError, KeyError, TypeError, RuntimeError):
            raise StoreError(f"{path} is damaged, or is not a simyard checkpoint") from None


def flatten_sections(sections: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Merge `sections` into one dict whose keys are "SECTION/KEY"."""
    return {
        f"{name}/{key}": tensor
        for name, tensors in sections.items()
        for key, tensor in tensors.items()
    }


def extract_section(tensors: Mapping[str, Tensor], name: str) -> dict[str, Tensor]:
    """Return the `tensors` whose keys start with "`name`/", without that prefix."""
    prefix = f"{name}/"
    return {
        key.removeprefix(prefix): tensor
        for key, tensor in tensors.items()
        if key.startswith(prefix)
    }


def find_shape_mismatch(weights: Mapping[str, Tensor], policy: Policy) -> str | None:
    """Describe the first tensor whose shapes in `weights` and in `policy` differ, if any."""
    stored_shapes = {name: list(tensor.shape) for name, tensor in weights.items()}
    expected_shapes = {name: list(tensor.shape) for name, tensor in policy.state_dict().items()}
    for name in stored_shapes | expected_shapes:
        stored, expected = stored_shapes.get(name, "absent"), expected_shapes.get(name, "absent")
        if stored != expected:
            return f"its {name} is {stored}, not {expected}"
    return None


def compute_digest(metadata_json: str, tensors: Mapping[str, Tensor]) -> str:
    """Return the SHA-256 digest of `metadata_json` and of the names and values of `tensors`."""
    digest = hashlib.sha256(metadata_json.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
