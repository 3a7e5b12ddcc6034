"""Detects training problems in a run's metric history."""

from collections.abc import Sequence
from statistics import fmean

from simyard.runs import Row

MESSAGE_VARIANCE_KEY = "policy/message_variance"
RETURN_KEY = "episodes/return"
# The metrics to monitor for a policy whose agents communicate.
COMMUNICATION_KEYS = (RETURN_KEY, "episodes/survival", MESSAGE_VARIANCE_KEY)
MIN_MESSAGE_VARIANCE = 1e-3  # for message values in [-1, 1]
MIN_ROW_COUNT = 8


def find_warnings(history: Sequence[Row]) -> list[str]:
    """Return a warning if the messages have collapsed to a constant while the return rose.

    The return is compared between the first and the last quarter of `history`.
    """
    rows = [row for row in history if MESSAGE_VARIANCE_KEY in row and RETURN_KEY in row]
    if len(rows) < MIN_ROW_COUNT:
        return []
    first_rows, last_rows = rows[: len(rows) // 4], rows[-(len(rows) // 4) :]
    variance = fmean(row[MESSAGE_VARIANCE_KEY] for row in last_rows)
    if variance >= MIN_MESSAGE_VARIANCE:
        return []
    first_return = fmean(row[RETURN_KEY] for row in first_rows)
    last_return = fmean(row[RETURN_KEY] for row in last_rows)
    if last_return <= first_return:
        return []
    return [
        f"communication has died: the return has risen, but the messages' variance is"
        f" {variance:.1e}, so they carry no information; check policy.message_width and the"
        " learning rates"
    ]
