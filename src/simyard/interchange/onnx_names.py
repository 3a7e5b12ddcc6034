"""The names of an ONNX policy's arrays and metadata. See docs/reference/file-formats.md."""

from simyard.specs import EnvSpec, Field

OBS, MASK, HIDDEN, ALIVE = "obs/", "mask/", "hidden/", "alive"
ACTION, NEXT_HIDDEN = "action/", "next_hidden/"
LOGITS, MEAN, LOG_STD = "logits/", "mean/", "log_std/"  # the distributions' parameters
BATCH_AXIS = "batch"

ENV_KEY, ENV_OPTIONS_KEY = "simyard.env", "simyard.env_options"


def get_next_hidden_name(input_name: str) -> str:
    """Return the name of the output that is the next step's value of the input `input_name`."""
    return NEXT_HIDDEN + input_name.removeprefix(HIDDEN)


def get_input_fields(spec: EnvSpec) -> dict[str, Field]:
    """Return the env's arrays that a model may take, by input name."""
    return {
        field.name: field
        for field in spec.step_fields
        if field.name.startswith((OBS, MASK)) or field.name == ALIVE
    }
