"""Writes a solution as JSON, CSV and a Gantt chart."""

from collections.abc import Mapping

from simyard.scheduling.gantt import render_gantt_chart
from simyard.scheduling.schedule import Schedule
from simyard.scheduling.solution import Solution
from simyard.store import StorePath
from simyard.store.csv_encoding import encode_csv

CSV_HEADER = ("instance", "task", "agent", "start", "end")


def encode_schedules_csv(schedules: Mapping[str, Schedule]) -> bytes:
    """Encode `schedules`, keyed by instance name, with one row for each agent of each task."""
    rows: list[tuple[object, ...]] = [CSV_HEADER]
    for instance_name, schedule in schedules.items():
        for entry in schedule.tasks:
            rows += [
                (instance_name, entry.task, agent, entry.start, entry.end) for agent in entry.agents
            ]
    return encode_csv(rows, quote_text=True)


def save_solution(instance_name: str, solution: Solution, directory: StorePath) -> None:
    """Write the instance and, if there is one, its schedule in every format to `directory`."""
    instance, schedule, _ = solution
    (directory / "instance.json").write_json(instance.model_dump())
    if schedule:
        (directory / "schedule.json").write_json(schedule.model_dump())
        (directory / "schedule.csv").write(encode_schedules_csv({instance_name: schedule}))
        (directory / "gantt.svg").write(render_gantt_chart(instance, schedule).encode())
