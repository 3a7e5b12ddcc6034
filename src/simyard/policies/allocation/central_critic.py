"""A centralized critic for teams and task lists of any size."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from simyard.nn.cpu_matmul import Linear
from simyard.nn.linear import LinearReluStack, make_output_linear
from simyard.specs import EnvSpec


class CentralCritic(nn.Module):
    """A team value function that reads vectors directly and sum-pools the rows of tables."""

    def __init__(self, spec: EnvSpec, obs_keys: Sequence[str], row_width: int, width: int) -> None:
        super().__init__()
        shapes = {name: spec.obs[name].shape for name in obs_keys}
        self._vector_names = [name for name in obs_keys if len(shapes[name]) == 1]
        self._agent_count = spec.agents
        # With no bias, a row of zeros adds nothing.
        self.table_encoders = nn.ModuleDict(
            {
                name: Linear(shape[-1], row_width, bias=False)
                for name, shape in shapes.items()
                if len(shape) > 1
            }
        )
        input_width = sum(shapes[name][0] for name in self._vector_names) + row_width * len(
            self.table_encoders
        )
        self.hidden = LinearReluStack([input_width, width, width])
        self.output = make_output_linear(width, 1, gain=0.1)

    def forward(self, features: Mapping[str, Tensor]) -> Tensor:
        """Map features shaped [time, envs, ...] to values shaped [time, envs, 1]."""
        parts = [features[name].float() for name in self._vector_names]
        for name, layer in self.table_encoders.items():
            table = features[name]
            rows = layer(table.flatten(end_dim=-2).float(), negative_slope=0)
            parts.append(rows.view(*table.shape[:2], -1, rows.shape[1]).sum(2) / self._agent_count)
        value: Tensor = self.output(self.hidden(torch.cat(parts, dim=-1)))
        return value
