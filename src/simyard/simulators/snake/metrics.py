"""Snake's episode metrics, which snake/snake.cpp computes."""

from simyard.metrics import PERCENT, Metric

METRICS = {
    "score": Metric("Score", "food", "The amount of food that the snake ate.", is_main=True),
    "won": Metric("Win rate", PERCENT, "The share of games in which the snake filled the board."),
    # The rest need the option diagnostics.
    "hit_wall": Metric("Hit a wall", PERCENT, "The share of games that ended at a wall."),
    "hit_body": Metric(
        "Hit its body", PERCENT, "The share of games that ended at the snake's own body."
    ),
    "looped": Metric(
        "Starved", PERCENT, "The share of games that ended after too many steps without food."
    ),
    "split": Metric(
        "Crashed with split space",
        PERCENT,
        "The share of games that ended in a collision with the free cells in several regions.",
    ),
}
