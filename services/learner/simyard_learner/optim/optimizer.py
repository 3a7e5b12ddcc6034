"""Applies gradients, with norm clipping, a learning-rate schedule and state for checkpoints."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from simyard.config.settings import Settings
from simyard.policies import Policy
from simyard.policies.protocols import HasNonMuonParameters
from simyard_learner.execution.executor import Executor
from simyard_learner.optim.adam import AdamOptions, AdamParameter, clip_gradient, create_adam_step
from simyard_learner.optim.muon import MuonStep


class AdamVariant(NamedTuple):
    """The decay rates of Adam's moments, and the step count that its bias correction starts at."""

    beta1: float
    beta2: float
    initial_step: float


# RMSprop is Adam without momentum and without bias correction, which a large step count removes.
ADAM_VARIANTS = {"adam": AdamVariant(0.9, 0.999, 0), "rmsprop": AdamVariant(0, 0.99, 10_000)}


class OptimizerSettings(Settings):
    """The `[optimiser]` table of a recipe."""

    kind: Literal["adam", "rmsprop"] = "adam"
    """The optimizer: Adam, or RMSprop with a decay rate of 0.99."""
    learning_rate: float = Field(3e-4, gt=0)
    """The initial learning rate of Adam or RMSprop."""
    epsilon: float = Field(1e-8, gt=0)
    """The term that the optimizer adds to its denominator for numerical stability."""
    muon_rate: float | None = Field(None, gt=0)
    """The learning rate of Muon.

    If set, Muon trains the hidden weight matrices, and Adam trains the other parameters.
    """
    muon_decay: float = Field(0, ge=0, le=1)
    """The decoupled weight decay of Muon, which counters loss of plasticity."""
    schedule: Literal["linear", "constant"] = "linear"
    """The learning rate schedule: a linear decay to zero over the budget, or constant."""
    max_gradient_norm: float = Field(0.5, gt=0)
    """The L2 norm to which the gradient is clipped."""


class Optimizer:
    """Optimizes a policy with Adam, and optionally its hidden matrices with Muon.

    All state is allocated up front and changes in place, so that a CUDA graph can replay a step.
    """

    def __init__(self, settings: OptimizerSettings, policy: Policy, executor: Executor) -> None:
        self._settings, self._executor = settings, executor
        self._variant = ADAM_VARIANTS[settings.kind]
        self.modules = nn.ModuleList()  # the policy, and then any that the algorithm trains
        self._weights: list[Tensor] = []
        self._adam_rate = torch.tensor(settings.learning_rate, device=executor.device)
        self._muon_rate = torch.tensor(settings.muon_rate or 0.0, device=executor.device)
        # Each optimizer's state, by the parameter's index in `modules.parameters()`.
        self._adam_states: dict[int, dict[str, Tensor]] = {}
        self._muon_states: dict[int, dict[str, Tensor]] = {}
        self.add_module(policy)

    def add_module(self, module: nn.Module) -> None:
        """Also train `module`, which must be on the device. Call this before any gradient step."""
        settings = self._settings
        non_muon_parameters = set(
            module.get_non_muon_parameters() if isinstance(module, HasNonMuonParameters) else ()
        )
        self.modules.append(module)
        new_parameters = list(self.modules.parameters())[len(self._weights) :]
        for index, parameter in enumerate(new_parameters, len(self._weights)):
            self._weights.append(parameter.detach())
            if settings.muon_rate and parameter.ndim > 1 and parameter not in non_muon_parameters:
                self._muon_states[index] = {"momentum": torch.zeros_like(parameter)}
            else:
                self._adam_states[index] = {
                    "exp_avg": torch.zeros_like(parameter),
                    "exp_avg_sq": torch.zeros_like(parameter),
                    "step": parameter.new_full((), self._variant.initial_step),
                }

    def update_learning_rates(self, progress: float, multiplier: float = 1) -> None:
        """Set each learning rate to its scheduled value at `progress`, times `multiplier`."""
        factor = multiplier * (1 - progress if self._settings.schedule == "linear" else 1)
        self._adam_rate.fill_(self._settings.learning_rate * factor)
        self._muon_rate.fill_((self._settings.muon_rate or 0) * factor)

    def create_update(self, parameter_indices: Sequence[int]) -> Callable[[Tensor], Tensor]:
        """Return a function that steps the parameters at `parameter_indices`, and no others.

        It takes their concatenated gradients, and returns the norm of those before clipping.
        """
        weights = {index: self._weights[index] for index in parameter_indices}
        sizes = [weight.numel() for weight in weights.values()]
        offsets = dict(zip(weights, accumulate(sizes, initial=0), strict=False))
        settings, (beta1, beta2, _) = self._settings, self._variant
        adam_parameters = [
            AdamParameter(offsets[index], weights[index], **self._adam_states[index])
            for index in weights
            if index in self._adam_states
        ]
        options = AdamOptions(beta1, beta2, settings.epsilon, settings.max_gradient_norm)
        apply_adam = create_adam_step(adam_parameters, options, self._adam_rate, sum(sizes))
        if len(adam_parameters) == len(weights):
            return apply_adam

        clipped_gradient = self._adam_rate.new_zeros(sum(sizes))
        gradients = {
            index: segment.view_as(weights[index])
            for index, segment in zip(weights, torch.split(clipped_gradient, sizes), strict=True)
        }
        muon_tensors = [
            (weights[index], gradients[index], self._muon_states[index]["momentum"])
            for index in weights
            if index in self._muon_states
        ]
        muon = MuonStep(muon_tensors, self._settings.muon_decay, self._executor)

        def apply_gradient(gradient: Tensor) -> Tensor:
            norm = apply_adam(gradient)
            clip_gradient(gradient, norm, settings.max_gradient_norm, clipped_gradient)
            muon.apply(self._muon_rate)
            return norm

        return apply_gradient

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state, with keys of the form "optimizer/index among its parameters/key"."""
        return {
            f"{name}/{index}/{key}": tensor
            for name, states in (("adam", self._adam_states), ("muon", self._muon_states))
            for index, state in enumerate(states.values())
            for key, tensor in state.items()
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Load the result of `state_dict`. A parameter that was never stepped may be absent."""
        own_state = self.state_dict()
        for key, tensor in state.items():
            own_state[key].copy_(tensor)
