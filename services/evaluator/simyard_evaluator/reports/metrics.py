"""The declarations of the quantities that reports compute from episodes, and of their axes."""

from simyard.metrics import PERCENT, Metric

METRICS = {
    "rating": Metric(
        "Rating",
        "TrueSkill",
        "Playing strength, with random play at 0. A lead of 5.9 wins 84% of games.",
    ),
    "observed_win_rate": Metric(
        "Observed win rate",
        PERCENT,
        "Of the states with about this predicted win probability, the share that led to a win.",
    ),
    "brier_score": Metric(
        "Brier score", "squared error", "The mean squared error of the predicted win probability."
    ),
    "value_error": Metric(
        "Value error", "reward", "The critic's predicted value minus the observed return."
    ),
    "return_to_go": Metric(
        "Return to go", "reward", "The discounted sum of the rewards that remain in an episode."
    ),
    "normalized_iqm": Metric(
        "Normalized IQM",
        "0 to 1",
        "The interquartile mean over tasks and seeds, with each task scaled to its runs' range.",
    ),
    "correlation": Metric(
        "Correlation", "-1 to 1", "Pearson's correlation across episodes, averaged over the seeds."
    ),
}

ENV_STEPS = Metric("Env steps", "env steps", "The env steps of training so far.")
STEPS_FROM_END = Metric("Steps from the end", "steps", "The step, counted from an episode's end.")
WIN_PROBABILITY = Metric("Predicted win probability", PERCENT, "The policy's own prediction.")
