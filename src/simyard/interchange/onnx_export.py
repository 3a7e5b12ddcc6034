"""Exports one step of a policy as an ONNX model. See docs/reference/file-formats.md."""

import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol, runtime_checkable

import numpy as np
import onnx
import onnxruntime
import onnxscript  # noqa: F401 (torch's exporter needs it, and would report that less clearly)
import torch
from torch import Tensor, nn

from simyard.checkpoints import CheckpointMetadata
from simyard.errors import OptionError
from simyard.interchange import onnx_names as names
from simyard.interchange.onnx_agent import walk_messages
from simyard.nn.distributions import DiagonalGaussian, MaskedCategorical
from simyard.policies.base import Policy, PolicyInput, select_actions
from simyard.specs import EnvSpec

OPSET_VERSION = 18
EXAMPLE_ENV_COUNT = 2  # Tracing would treat an axis of length 1 as a constant.
DOCUMENTATION = (
    "One step of a simyard policy, for a batch of envs. Pass the env's raw arrays. Each hidden/NAME"
    " is zero at the start of an episode, and afterwards the previous step's next_hidden/NAME."
    " Each action/HEAD is the greedy action."
)


@runtime_checkable
class HasTensorPreprocessing(Protocol):
    """A policy whose `preprocess_obs` has a traceable equivalent."""

    def preprocess_tensors(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Compute the features of `preprocess_obs` that acting needs, in plain torch."""


class PolicyStep(nn.Module):
    """A policy's greedy step, from the env's raw arrays, with named inputs and outputs."""

    def __init__(self, policy: Policy, spec: EnvSpec) -> None:
        super().__init__()
        self.policy, self._spec = policy, spec

    def forward(self, arrays: dict[str, Tensor]) -> dict[str, Tensor]:
        """Map the model's inputs to its outputs."""
        policy = self.policy
        obs = {name: arrays[names.OBS + name] for name in self._spec.obs}
        features = {name: obs[name] for name in policy.obs_keys}
        if isinstance(policy, HasTensorPreprocessing):
            features |= policy.preprocess_tensors(obs)
        masks = {head: arrays[names.MASK + head] for head in self._spec.heads}
        alive = arrays[names.ALIVE]
        episode_start = alive.new_zeros(alive.shape[0])
        inputs = PolicyInput(features, masks, alive, episode_start).map(lambda each: each[None])
        hidden_state = {name: arrays[names.HIDDEN + name] for name in policy.hidden_sizes}

        distributions, _, next_hidden_state = policy(inputs, hidden_state)
        if type(policy).act is Policy.act:
            actions = select_actions(distributions)
        else:  # The optimizer merges the operations that the two passes share.
            actions, _, _, next_hidden_state = policy.act(inputs, hidden_state, None)
        outputs = {names.ACTION + head: actions[head][0] for head in self._spec.action_names}
        for head, distribution in distributions.items():
            if isinstance(distribution, MaskedCategorical):
                outputs[names.LOGITS + head] = distribution.log_probs[0]
            elif isinstance(distribution, DiagonalGaussian):
                outputs[names.MEAN + head] = distribution.mean.reshape_as(actions[head])[0]
                outputs[names.LOG_STD + head] = distribution.log_std.reshape_as(actions[head])[0]
        return outputs | {
            names.NEXT_HIDDEN + name: next_hidden_state[name] for name in policy.hidden_sizes
        }


def export_onnx(policy: Policy, spec: EnvSpec, metadata: CheckpointMetadata) -> bytes:
    """Return the ONNX file of `policy` for the env in `spec`.

    Raises OptionError if the policy uses an operation that cannot be traced or translated.
    """
    kind = metadata.policy["kind"]
    example_obs = {
        name: np.zeros((EXAMPLE_ENV_COUNT, *field.shape), field.dtype)
        for name, field in spec.obs.items()
    }
    if not isinstance(policy, HasTensorPreprocessing) and policy.preprocess_obs(example_obs):
        raise OptionError(
            f"cannot export the policy {kind} to ONNX: it computes features in preprocess_obs, so"
            " it must also define preprocess_tensors, which computes them in torch"
        )
    try:
        with _silence_exporter():
            model = _trace_policy(policy, spec)
        _remove_unused_parts(model)
        _describe_model(model, spec, metadata)
        content: bytes = model.SerializeToString()
        onnxruntime.InferenceSession(content)  # raises if an operator lacks a kernel for its type
    except Exception as error:  # the exporter has no common base class
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise OptionError(f"cannot export the policy {kind} to ONNX: {cause:.400}") from error
    return content


@torch.no_grad()
def _trace_policy(policy: Policy, spec: EnvSpec) -> onnx.ModelProto:
    inputs = {
        name: torch.from_numpy(np.ones((EXAMPLE_ENV_COUNT, *field.shape), field.dtype))
        for name, field in names.get_input_fields(spec).items()
    }
    for name, state in policy.create_hidden_state(EXAMPLE_ENV_COUNT).items():
        inputs[names.HIDDEN + name] = state
    # Unlike torch.onnx.export, this raises if the policy fixes the batch size, as `len` does.
    dynamic_shapes = ({name: {0: torch.export.Dim.DYNAMIC} for name in inputs},)
    traced = torch.export.export(
        PolicyStep(policy, spec).eval(), (inputs,), dynamic_shapes=dynamic_shapes
    )
    program = torch.onnx.export(
        traced,
        input_names=list(inputs),
        output_names=list(traced.call_spec.out_spec.context),
        opset_version=OPSET_VERSION,
        verbose=False,
    )
    assert program is not None
    batch_axes = {str(value.shape[0]) for value in program.model.graph.inputs if value.shape}
    program.rename_axes(dict.fromkeys(batch_axes, names.BATCH_AXIS))
    model: onnx.ModelProto = program.model_proto
    return model


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Suppress the exporter's warnings and logs, which concern its own internals."""
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _remove_unused_parts(model: onnx.ModelProto) -> None:
    """Remove all that no action depends on, such as a critic's inputs, and the stack traces."""
    graph = model.graph
    inputs_by_output: dict[str, list[str]] = {
        value.name: [names.get_next_hidden_name(value.name)]
        for value in graph.input
        if value.name.startswith(names.HIDDEN)
    }
    for node in graph.node:  # A subgraph may read any value of the graph that contains it.
        nodes = (part for part in walk_messages(node) if isinstance(part, onnx.NodeProto))
        input_names = [name for each in nodes for name in each.input]
        inputs_by_output |= dict.fromkeys(node.output, input_names)
    pending = [value.name for value in graph.output if not value.name.startswith(names.NEXT_HIDDEN)]
    used_names = set()
    while pending:
        name = pending.pop()
        if name and name not in used_names:
            used_names.add(name)
            pending += inputs_by_output.get(name, ())
    collections: tuple[Any, ...] = (graph.input, graph.output, graph.initializer, graph.node)
    for values in collections:
        for index, value in reversed(list(enumerate(values))):
            del value.metadata_props[:]
            if used_names.isdisjoint(
                value.output if isinstance(value, onnx.NodeProto) else [value.name]
            ):
                del values[index]
    del graph.metadata_props[:], graph.value_info[:]


def _describe_model(model: onnx.ModelProto, spec: EnvSpec, metadata: CheckpointMetadata) -> None:
    model.producer_name, model.doc_string = "simyard", DOCUMENTATION
    fields = names.get_input_fields(spec)
    for value in model.graph.input:
        if value.name.startswith(names.OBS):
            field = fields[value.name]
            owner = "each agent's" if field.per_agent else "the team's"
            value.doc_string = f"{owner} observation, from {field.low:g} to {field.high:g}"
        elif value.name.startswith(names.MASK):
            value.doc_string = "whether each of an agent's actions is legal"
        elif value.name == names.ALIVE:
            value.doc_string = "whether each agent is alive"
        else:
            value.doc_string = "zeros at the start of an episode, and then the last next_hidden"
    properties = {
        names.ENV_KEY: spec.env_id,
        names.ENV_OPTIONS_KEY: json.dumps(dict(spec.options)),
        "simyard.env_version": str(spec.version),
        "simyard.policy": json.dumps(metadata.policy),
        "simyard.steps": str(metadata.steps),
    }
    onnx.helper.set_model_props(model, properties)
