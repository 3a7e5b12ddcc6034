"""The output layer for any mix of discrete and continuous action heads."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from simyard.nn.distributions import ClippedGaussian, Distribution, MaskedCategorical
from simyard.nn.linear import LOGITS_GAIN, make_output_linear
from simyard.nn.packing import PackedBatch
from simyard.specs import EnvSpec, Field

# The RMS length of the initial noise vector, with each component's range scaled to [-1, 1].
# That much noise on each of many joints would overturn a robot before it learns anything.
INITIAL_NOISE_NORM = 0.5
MAX_SCALED_RANGE = 1e6  # Wider bounds stand for an unbounded action, which keeps the scale 1.


class ActionHeads(nn.Module):
    """A linear layer that outputs a distribution for each of an env's action heads."""

    def __init__(
        self, width: int, spec: EnvSpec, initial_std: float | None = None, gain: float = LOGITS_GAIN
    ) -> None:
        """Take `width` inputs. `gain` scales the initial weights.

        By default, `initial_std` is INITIAL_NOISE_NORM / sqrt(number of continuous components).
        """
        super().__init__()
        self._discrete_names = list(spec.heads)
        control_sizes = {control.name: math.prod(control.shape[1:]) for control in spec.controls}
        self._sizes = spec.heads | control_sizes
        std = initial_std or INITIAL_NOISE_NORM / math.sqrt(max(1, sum(control_sizes.values())))
        self.layer = make_output_linear(width, sum(self._sizes.values()), gain)
        self.gaussians = nn.ModuleList(GaussianHead(control, std) for control in spec.controls)

    def forward(
        self, hidden: Tensor, masks: Mapping[str, Tensor], packed_agents: PackedBatch | None = None
    ) -> dict[str, Distribution]:
        """Return the distributions by head.

        `hidden` is shaped [time, envs, agents, width], or [rows, width] with `packed_agents`.
        """
        outputs = self.layer(hidden)
        if packed_agents:
            outputs = packed_agents.unpack_rows(outputs)
        parts = torch.split(outputs, list(self._sizes.values()), dim=-1)
        gaussians = iter(self.gaussians)
        return {
            name: MaskedCategorical(part, masks[name])
            if name in self._discrete_names
            else next(gaussians)(part)
            for name, part in zip(self._sizes, parts, strict=True)
        }


class GaussianHead(nn.Module):
    """A clipped Gaussian with a learned standard deviation that does not depend on the state."""

    low: Tensor
    high: Tensor
    center: Tensor
    scale: Tensor

    def __init__(self, control: Field, initial_std: float) -> None:
        super().__init__()
        self._shape = control.shape[1:]
        low, high = (bound.reshape(len(bound), -1) for bound in _round_bounds_inward(control))
        half_range = high / 2 - low / 2
        is_scaled = (half_range > 0) & (half_range < MAX_SCALED_RANGE)
        center = np.where(is_scaled, low / 2 + high / 2, np.clip(0, low, high))
        scale = np.where(is_scaled, half_range, 1)
        for name, array in {"low": low, "high": high, "center": center, "scale": scale}.items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32), persistent=False)
        self.log_std = nn.Parameter(torch.full(low.shape[1:], math.log(initial_std)))

    def forward(self, outputs: Tensor) -> ClippedGaussian:
        """Map `outputs` [time, envs, agents, size], where -1 and 1 are the bounds, to actions."""
        mean = self.center.addcmul(outputs, self.scale)
        log_std = self.log_std + self.scale.log()
        return ClippedGaussian(mean, log_std, (self.low, self.high), self._shape)


def _round_bounds_inward(control: Field) -> tuple[np.ndarray, np.ndarray]:
    """Return the widest finite float32 bounds that lie within those of `control`."""
    limit = float(np.finfo(np.float32).max)
    exact_low, exact_high = (bound.astype(float).clip(-limit, limit) for bound in control.bounds)
    low, high = exact_low.astype(np.float32), exact_high.astype(np.float32)
    return (
        np.where(low < exact_low, np.nextafter(low, high), low),
        np.where(high > exact_high, np.nextafter(high, low), high),
    )
