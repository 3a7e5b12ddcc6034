"""Runs an ONNX policy in onnxruntime. docs/reference/file-formats.md lists its arrays."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError, Message
from onnx.external_data_helper import uses_external_data

from simyard.actors.selection import select_control_values, select_legal_actions
from simyard.errors import OptionError, StoreError, format_unknown_name
from simyard.interchange import onnx_names as names
from simyard.specs import Array, EnvSpec, Step
from simyard.store import StorePath

# Operators of other domains may name files or libraries.
STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
FATAL_LOG_SEVERITY = 4  # onnxruntime would otherwise also print each error that it raises
MAX_HIDDEN_VALUES = 1 << 24  # in one env's row of a hidden state


class InputType(NamedTuple):
    """The type of a model's input. An axis of any length has None in `shape`."""

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]


class OnnxModel:
    """A self-contained ONNX file, and the env that its metadata names, if any."""

    def __init__(self, path: StorePath) -> None:
        """Load the file. Raises StoreError if it is invalid, or would read any other file."""
        self.name, content = str(path), path.read()
        try:
            model = onnx.load_model_from_string(content)
            metadata = {entry.key: entry.value for entry in model.metadata_props}
            self.env = metadata.get(names.ENV_KEY, "")
            self.env_options = dict(json.loads(metadata.get(names.ENV_OPTIONS_KEY, "{}")))
        except (DecodeError, ValueError, TypeError, RecursionError):
            raise StoreError(f"{path} is damaged, or is not an ONNX model") from None
        _require_self_contained(model, self.name)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, FATAL_LOG_SEVERITY
        options.add_session_config_entry("session.load_model_format", "ONNX")
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
            required_names = {each.name for each in self._session.get_inputs()}
            self.inputs = {
                each.name: _read_input_type(each.type.tensor_type)
                for each in model.graph.input
                if each.name in required_names
            }
        except Exception as error:  # onnxruntime's errors have no common base class
            raise StoreError(f"onnxruntime cannot load {path}: {_format_error(error)}") from None
        self.output_names = [each.name for each in model.graph.output]

    def compute_outputs(self, inputs: dict[str, Array], selected: list[str]) -> dict[str, Array]:
        """Return the `selected` outputs for `inputs`, which are cast to the model's types."""
        feed = {name: np.asarray(array, self.inputs[name].dtype) for name, array in inputs.items()}
        try:
            outputs = self._session.run(selected, feed)
        except Exception as error:
            raise OptionError(f"{self.name} failed: {_format_error(error)}") from None
        return dict(zip(selected, outputs, strict=True))


class OnnxAgent:
    """An ONNX model, validated against the env in `spec`."""

    def __init__(self, model: OnnxModel, spec: EnvSpec) -> None:
        self.model, self.spec = model, spec
        self.hidden_shapes: dict[str, tuple[int, ...]] = {}  # of one env's row, by input name
        fields = names.get_input_fields(spec)
        for name, (_, shape) in model.inputs.items():
            if not shape or shape[0] is not None:
                raise OptionError(
                    f"{model.name}: the first axis of the input {name!r} must be a dynamic batch"
                    f" axis, but its shape is {list(shape)}"
                )
            if name.startswith(names.HIDDEN):
                self._add_hidden_state(name, shape[1:])
            elif name not in fields:
                valid_names = [*fields, f"{names.HIDDEN}NAME"]
                raise OptionError(
                    f"{model.name} does not fit {spec.env_id}: "
                    + format_unknown_name("input", name, valid_names)
                )
            elif not _matches_shape(shape[1:], fields[name].shape):
                raise OptionError(
                    f"{model.name} does not fit {spec.env_id} with these options: a row of its"
                    f" input {name!r} is {list(shape[1:])}, not {list(fields[name].shape)}"
                )

    def create_actor(self, slot_count: int, seed: int, greedy: bool) -> "OnnxActor":
        """Create an actor for `slot_count` envs. Unless `greedy`, it samples with `seed`."""
        rng = None if greedy else np.random.default_rng(seed)
        return OnnxActor(self, self._select_outputs(greedy), slot_count, rng)

    def _add_hidden_state(self, name: str, shape: tuple[int | None, ...]) -> None:
        lengths = tuple(length for length in shape if length is not None)
        if lengths != shape or np.prod(lengths, dtype=float) > MAX_HIDDEN_VALUES:
            raise OptionError(
                f"{self.model.name}: a row of the input {name!r} must have a fixed shape with at"
                f" most {MAX_HIDDEN_VALUES:,} values, not {list(shape)}"
            )
        self.hidden_shapes[name] = lengths

    def _select_outputs(self, greedy: bool) -> dict[str, tuple[int, ...]]:
        """Return the outputs that an actor needs, with the shape of one env's row of each."""
        spec, available = self.spec, self.model.output_names
        shapes = {
            names.get_next_hidden_name(name): shape for name, shape in self.hidden_shapes.items()
        }
        for head, choice_count in spec.heads.items():
            if greedy and names.ACTION + head in available:
                shapes[names.ACTION + head] = (spec.agents,)
            else:
                shapes[names.LOGITS + head] = (spec.agents, choice_count)
        for control in spec.controls:
            for prefix in [names.ACTION] if greedy else [names.MEAN, names.LOG_STD]:
                shapes[prefix + control.name] = control.shape
        for name in shapes:
            if name not in available:
                raise OptionError(
                    f"{self.model.name} needs the output {name!r} to"
                    f" {'act' if greedy else 'sample'} in {spec.env_id}; it has {available!s:.200}"
                )
        return shapes


class OnnxActor:
    """Runs an OnnxAgent, and keeps each slot's hidden state."""

    def __init__(
        self,
        agent: OnnxAgent,
        output_shapes: dict[str, tuple[int, ...]],
        slot_count: int,
        rng: np.random.Generator | None,
    ) -> None:
        self._model, self._spec, self._rng = agent.model, agent.spec, rng
        self._output_shapes = output_shapes
        self._hidden_state = {
            name: np.zeros((slot_count, *shape), agent.model.inputs[name].dtype)
            for name, shape in agent.hidden_shapes.items()
        }

    def act(self, step: Step, slots: Array) -> Sequence[Array]:
        """Return one action array per head for `slots`, and advance their hidden state."""
        spec = self._spec
        arrays = {names.OBS + name: array for name, array in step.obs.items()}
        arrays |= {names.MASK + head: mask for head, mask in spec.get_masks(step).items()}
        arrays |= {names.ALIVE: step.alive, **self._hidden_state}
        outputs = self._model.compute_outputs(
            {name: arrays[name][slots] for name in self._model.inputs}, list(self._output_shapes)
        )
        self._validate_outputs(outputs, len(slots))
        for name, state in self._hidden_state.items():
            state[slots] = outputs[names.get_next_hidden_name(name)]
        actions = []
        for head, mask in spec.get_masks(step).items():
            if names.ACTION + head in outputs:
                actions.append(outputs[names.ACTION + head])
            else:
                logits = outputs[names.LOGITS + head]
                actions.append(select_legal_actions(logits, mask[slots], self._rng))
        for control in spec.controls:
            mean = outputs[(names.MEAN if self._rng else names.ACTION) + control.name]
            log_std = outputs.get(names.LOG_STD + control.name)
            actions.append(select_control_values(mean, log_std, control.bounds, self._rng))
        return actions

    def _validate_outputs(self, outputs: dict[str, Array], env_count: int) -> None:
        for name, output in outputs.items():
            expected_shape = (env_count, *self._output_shapes[name])
            is_index = name.removeprefix(names.ACTION) in self._spec.heads
            array = output if isinstance(output, np.ndarray) else np.empty(0, object)
            if array.shape != expected_shape or array.dtype.kind not in (
                "iu" if is_index else "biuf"
            ):
                raise OptionError(
                    f"{self._model.name}: the output {name!r} must be"
                    f" {'integers' if is_index else 'numbers'} of shape {list(expected_shape)} in"
                    f" {self._spec.env_id}, not {array.dtype} of shape {list(array.shape)}"
                )
            if np.isnan(array).any():
                raise OptionError(f"{self._model.name}: the output {name!r} contains NaN")


def _matches_shape(declared: tuple[int | None, ...], actual: tuple[int, ...]) -> bool:
    pairs = zip(declared, actual, strict=False)
    return len(declared) == len(actual) and all(left in (None, right) for left, right in pairs)


def _read_input_type(tensor_type: onnx.TypeProto.Tensor) -> InputType:
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor_type.shape.dim)
    return InputType(onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type), shape)


def _format_error(error: Exception) -> str:
    return " ".join(str(error).split())[:400]


def _require_self_contained(model: onnx.ModelProto, name: str) -> None:
    for message in walk_messages(model):
        if isinstance(message, onnx.TensorProto) and uses_external_data(message):
            raise StoreError(
                f"{name} keeps the tensor {message.name!r:.80} in another file; save the model as"
                " one file, as torch.onnx.export does with external_data=False"
            )
        if isinstance(message, onnx.NodeProto) and message.domain not in STANDARD_DOMAINS:
            raise StoreError(
                f"{name} uses the operator {message.op_type!r:.80} of the domain"
                f" {message.domain!r:.80}; only ONNX's standard operators are supported"
            )


def walk_messages(message: Message) -> Iterator[Message]:
    """Yield `message` and all that it contains, including subgraphs and attributes."""
    yield message
    for descriptor, value in message.ListFields():
        if descriptor.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from walk_messages(child)
