"""Reads the state dicts that other trainers save with `torch.save`, without executing code."""

import io
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from simyard.actors.legacy_torch_format import read_legacy_state_dict
from simyard.errors import StoreError
from simyard.store import StorePath

ZIP_SIGNATURE = b"PK"  # of the format that torch writes since version 1.6


def load_network[Network: nn.Module](
    path: StorePath, create_network: Callable[[dict[str, Tensor]], Network], description: str
) -> Network:
    """Load the weights at `path` into the network that `create_network` sizes from them.

    `create_network` may delete unused weights. Raises StoreError if the file would execute code, or
    is not what `description` says.
    """
    data = path.read()
    try:
        if data.startswith(ZIP_SIGNATURE):
            weights = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        else:
            weights = read_legacy_state_dict(data)
    except Exception as error:  # the unpickler raises many exception types
        raise StoreError(
            f"{path} is damaged, or holds more than weights ({type(error).__name__})"
        ) from None
    try:
        weights = dict(weights.items())
        with torch.device("meta"):
            network = create_network(weights)
        network.load_state_dict(weights, assign=True)
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, RuntimeError):
        contents = list(weights) if isinstance(weights, Mapping) else type(weights).__name__
        raise StoreError(f"{path} is not {description}; it holds {contents!s:.200}") from None
    if not all(weight.isfinite().all() for weight in network.parameters()):
        raise StoreError(f"{path} is damaged: some of its weights are not finite")
    return network.float()
