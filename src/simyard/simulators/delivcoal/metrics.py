"""The episode metrics of delivcoal, which delivcoal/metrics.cpp computes."""

from simyard.metrics import PERCENT, Metric

METRICS = {
    "success": Metric(
        "Success rate",
        PERCENT,
        "The share of episodes in which every task was served before its deadline.",
        is_main=True,
    ),
    "makespan": Metric(
        "Makespan",
        "ticks",
        "The tick at which the last task was served, or the latest deadline after a failure.",
    ),
    "discovery": Metric("Tasks found", PERCENT, "The share of the tasks that were found."),
    "completion": Metric("Tasks served", PERCENT, "The share of the tasks that were served."),
    "completion_time": Metric(
        "Completion time",
        "ticks",
        "The mean time from a task's appearance until it was served or its deadline passed.",
    ),
    "completion_time_p90": Metric(
        "Completion time, 90th percentile",
        "ticks",
        "The 90th percentile of the completion times of an episode's tasks.",
    ),
    "response_time": Metric(
        "Response time",
        "ticks",
        "The mean time from a task's discovery until it was served or its deadline passed.",
    ),
    "response_time_p90": Metric(
        "Response time, 90th percentile",
        "ticks",
        "The 90th percentile of the response times of an episode's found tasks.",
    ),
    "distance": Metric("Travel distance", "map sides", "The mean distance that an agent traveled."),
    "shortage": Metric(
        "Payload shortage",
        "payload",
        "The payload by which the known tasks' coalitions fall short, averaged over ticks.",
    ),
    "surplus": Metric(
        "Payload surplus",
        "payload",
        "The payload by which the known tasks' coalitions exceed demand, averaged over ticks.",
    ),
    "harmful_idle": Metric(
        "Harmful idle time",
        PERCENT,
        "The share of agents' time spent idle while they could have reduced a shortage.",
    ),
    "useful_idle": Metric(
        "Useful idle time",
        PERCENT,
        "The share of agents' time spent idle while they could not have reduced a shortage.",
    ),
    "change_rate": Metric(
        "Action changes",
        PERCENT,
        "The share of decisions in which an agent left an action that was still valid.",
    ),
    "open_rate": Metric(
        "Gate openings",
        PERCENT,
        "The share of decision opportunities at which the gate let an agent choose again.",
    ),
    "mandatory_open_rate": Metric(
        "Mandatory openings",
        PERCENT,
        "The share of decision opportunities at which an agent had to choose again.",
    ),
    "ruled_open_rate": Metric(
        "Rule-based openings",
        PERCENT,
        "The share of decision opportunities that the mode's rule or an override opened.",
    ),
    "learned_open_rate": Metric(
        "Learned openings",
        PERCENT,
        "The share of decision opportunities that the policy's gate head opened.",
    ),
    "event_rate": Metric(
        "Opportunities at events",
        PERCENT,
        "The share of decision opportunities that came at an event and were not mandatory.",
    ),
    "event_open_rate": Metric(
        "Openings at events",
        PERCENT,
        "The share of the opportunities at events at which the gate opened.",
    ),
}
