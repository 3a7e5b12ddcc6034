"""The episode metrics of capcoal, which capcoal/capcoal.cpp computes."""

from simyard.metrics import PERCENT, Metric

METRICS = {
    "success": Metric(
        "Success rate",
        PERCENT,
        "The share of episodes with every task done and every agent home within the time limit.",
    ),
    "makespan": Metric(
        "Makespan",
        "time units",
        "The time at which the last agent is home, or the time limit after a failure.",
        is_main=True,
    ),
    "completion": Metric("Tasks completed", PERCENT, "The share of the tasks that were finished."),
    "distance": Metric("Travel distance", "map sides", "The mean distance that an agent traveled."),
    "waiting": Metric(
        "Waiting time", "time units", "The mean time that an agent waited for its coalition."
    ),
    "give_ups": Metric(
        "Wait timeouts", "events", "How often an agent left a task after the whole wait_timeout."
    ),
}
