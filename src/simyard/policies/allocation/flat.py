"""The MAPPO baseline for HATT: an MLP with the same critic, GRU and gate."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from simyard.nn.linear import LOGITS_GAIN, LinearReluStack, make_output_linear
from simyard.policies.allocation.base import AllocationObs, AllocationPolicy, AllocationSettings
from simyard.policies.base import POLICIES, Policy
from simyard.specs import EnvSpec


@POLICIES.register("flat")
class FlatSettings(AllocationSettings):
    """The settings of `FlatPolicy`."""

    def build(self, spec: EnvSpec) -> Policy:
        """Build the policy, or raise OptionError if a required observation is missing."""
        return FlatPolicy(spec, self)


class FlatPolicy(AllocationPolicy):
    """An MLP over an agent's flattened tables, which fixes the numbers of agents and slots."""

    def __init__(self, spec: EnvSpec, settings: FlatSettings) -> None:
        super().__init__(spec, settings)
        table_width = sum(math.prod(spec.obs[name].shape[-2:]) for name in ("others", "tasks"))
        self.encoder = LinearReluStack(
            [self.ego_width + table_width, settings.width], settings.leak
        )
        self.hidden = LinearReluStack([settings.width] * settings.depth, settings.leak)
        self.output = make_output_linear(settings.width, spec.heads["task"], LOGITS_GAIN)

    def compute_task_logits(
        self, obs: AllocationObs, apply_rnn: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the task logits and the encoding of the flattened observations."""
        tables = [table.gather_tables().flatten(1) for table in (obs.others, obs.tasks)]
        inputs = torch.cat([obs.ego, *tables], dim=1)
        context = apply_rnn(self.encoder(inputs))
        return self.output(self.hidden(context)), context

    def get_non_muon_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of all output layers."""
        return [*super().get_non_muon_parameters(), *self.output.parameters()]
