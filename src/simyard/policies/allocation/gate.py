"""The reconfiguration gate, which decides whether a busy agent selects a task again."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from simyard.nn.distributions import MASKED_LOGIT
from simyard.nn.linear import LOGITS_GAIN, LinearReluStack, make_output_linear

# An untrained gate opens in 1 step of 13, so that random tasks last long enough to make progress.
OPEN_LOGIT_OFFSET = -2.5


class Gate(nn.Module):
    """An MLP that outputs the logit of opening the gate."""

    def __init__(self, input_width: int, width: int, negative_slope: float) -> None:
        super().__init__()
        self.hidden = LinearReluStack([input_width + 1, width], negative_slope)
        self.output = make_output_linear(width, 1, LOGITS_GAIN)

    def forward(self, inputs: Tensor, is_current: Tensor, task_log_probs: Tensor) -> Tensor:
        """Return the logit of opening the gate, shaped [agents, 1].

        `inputs` describes each agent and its current slot. `is_current` is a bool [agents, slots].
        `task_log_probs` is the task distribution given an open gate, which tells the gate how
        likely opening is to change the task.
        """
        stay_log_prob = (
            task_log_probs.detach().where(is_current, MASKED_LOGIT).amax(1, keepdim=True)
        )
        logit: Tensor = self.output(self.hidden(torch.cat([inputs, stay_log_prob.exp()], dim=1)))
        return logit + OPEN_LOGIT_OFFSET


def compute_gate_logits(open_logit: Tensor) -> Tensor:
    """Return the logits of (closed, open) for a gate that is a separate action head."""
    return torch.cat([torch.zeros_like(open_logit), open_logit], dim=1)


def compute_soft_gate_log_probs(
    open_logit: Tensor, task_log_probs: Tensor, is_current: Tensor, may_keep: Tensor
) -> Tensor:
    """Return the log-probabilities of the mixture of keeping the current slot and resampling."""
    # These equal logsigmoid, whose backward pass cannot be traced with a symbolic row count.
    closed_log_prob, open_log_prob = -softplus(open_logit), -softplus(-open_logit)
    keep_log_probs = closed_log_prob.where(is_current, MASKED_LOGIT)
    mixture_log_probs = torch.logaddexp(keep_log_probs, open_log_prob + task_log_probs)
    return mixture_log_probs.where(may_keep, task_log_probs)
