"""Optional capabilities. A policy has one if it defines the protocol's members."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from torch import Tensor, nn

from simyard.actors.base import StepAnnotation
from simyard.config.settings import Settings
from simyard.policies.base import HiddenState, PolicyInput

type AllReduceMean = Callable[[Tensor], Tensor]
"""Averages a tensor over the processes that train together."""


@runtime_checkable
class HasNonMuonParameters(Protocol):
    """A policy with matrices that Muon must not train."""

    def get_non_muon_parameters(self) -> list[nn.Parameter]:
        """Return the output layers' and embeddings' parameters, which Adam trains."""


@runtime_checkable
class HasDiagnostics(Protocol):
    """A policy that adds curves to a run's history."""

    def compute_diagnostics(
        self, inputs: PolicyInput, hidden_state: HiddenState
    ) -> dict[str, Tensor]:
        """Compute scalar metrics over `inputs`. NaN values are not logged."""


@runtime_checkable
class HasNormalization(Protocol):
    """A policy that keeps running statistics of its inputs."""

    def update_normalization(self, inputs: PolicyInput, mean: AllReduceMean) -> None:
        """Update the statistics in place from `inputs`, after a training update."""


@runtime_checkable
class HasMessages(Protocol):
    """A policy whose agents communicate."""

    def compute_messages(self, inputs: PolicyInput, hidden_state: HiddenState) -> Tensor:
        """Return the messages that the agents send, shaped [time, envs, agents, size]."""


@runtime_checkable
class HasAnnotations(Protocol):
    """A policy that shows its predictions in replays."""

    def annotate_step(self, inputs: PolicyInput, hidden_state: HiddenState) -> StepAnnotation:
        """Return the annotation of one step."""


@runtime_checkable
class HasEvalOverrides(Protocol):
    """A policy whose settings class declares `EVAL_OVERRIDES`."""

    def apply_eval_overrides(self, eval_overrides: Settings) -> None:
        """Apply `eval_overrides` before an evaluation. This may raise OptionError."""

    def seed_eval_overrides(self, seed: int) -> None:
        """Seed whatever the overrides sample, which they do even if the actions are greedy."""


@runtime_checkable
class WinPredictor(Protocol):
    """A policy whose `evaluate_actions` includes `win_logit`."""

    predicts_win: bool


@runtime_checkable
class DeadAgentCritic(Protocol):
    """A policy whose critic also values dead agents, so that their values are used and trained."""

    predicts_dead_agent_values: bool


@runtime_checkable
class HasActivationBound(Protocol):
    """A policy whose memory use grows during an episode, so that its first step understates it."""

    max_activation_bytes: int
    """The most bytes that a backward pass needs for one agent step."""
