"""Computes a policy's probabilities or Q-values for a replay. This module imports torch."""

import copy

import torch

from simyard.nn.distributions import MaskedCategorical
from simyard.policies.actor import PolicyActor
from simyard.policies.protocols import HasEvalOverrides
from simyard.specs import Array, Step


class ActionScorer:
    """Scores the choices of an actor's discrete heads, without changing what the actor does."""

    def __init__(self, actor: PolicyActor, use_logits: bool) -> None:
        """The scores are the logits if `use_logits` is true, and otherwise the probabilities."""
        self._actor, self._use_logits = actor, use_logits
        # Eval overrides draw random numbers in each forward pass. A copy draws the same ones.
        has_generator = isinstance(actor.policy, HasEvalOverrides)
        self._policy = copy.deepcopy(actor.policy) if has_generator else actor.policy

    @torch.inference_mode()
    def compute_scores(self, step: Step, slots: Array) -> dict[str, Array]:
        """Return the first slot's scores by head, [agents, choices]. Call it once before `act`."""
        distributions = self._policy(*self._actor.build_inputs(step, slots)).distributions
        scores = {}
        for head, distribution in distributions.items():
            if isinstance(distribution, MaskedCategorical):
                values = distribution.logits if self._use_logits else distribution.probs
                scores[head] = values[0, 0].float().numpy()
        return scores
