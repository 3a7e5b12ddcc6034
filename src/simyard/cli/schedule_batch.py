"""Runs `simyard schedule` on each of its files, and prints and saves each result at once."""

import enum
import json
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from simyard.cli import arguments
from simyard.cli.display import display_progress_bar, print_table
from simyard.config.documents import parse_assignments
from simyard.errors import OptionError, SimyardError
from simyard.scheduling.outputs import encode_schedules_csv, save_solution
from simyard.scheduling.schedule import Schedule
from simyard.scheduling.search import SearchConfig, search_schedule
from simyard.scheduling.solution import Solution
from simyard.simulators import read_files
from simyard.simulators.capcoal import dcmrta
from simyard.simulators.capcoal.instance import Instance
from simyard.simulators.capcoal.instance_files import read_instance
from simyard.store import StorePath

BENCHMARK_NAME = "dcmrta"
DEFAULT_PLAYER = "scripted/auction"


class OutputFormat(enum.Enum):
    """The format of standard output."""

    TABLE = enum.auto()
    JSON = enum.auto()
    CSV = enum.auto()

    @classmethod
    def from_flags(cls, as_json: bool, as_csv: bool) -> "OutputFormat":
        """Return the format that --json or --csv selects."""
        if as_json and as_csv:
            raise OptionError("give either --json or --csv, not both; --out writes both")
        if as_json:
            return cls.JSON
        return cls.CSV if as_csv else cls.TABLE


class PlayerConfig(NamedTuple):
    """The target that plays an instance in the simulator, before the search."""

    target: str
    samples: int | None
    env_options: dict[str, Any]

    @classmethod
    def from_arguments(
        cls, target: str | None, samples: int | None, assignments: list[str] | None
    ) -> Self | None:
        """Return None if no argument concerns a player."""
        if target is None and samples is None and not assignments:
            return None
        from simyard.targets import require_unambiguous

        target = target or DEFAULT_PLAYER
        require_unambiguous(target, StorePath.from_location("."))
        return cls(target, samples, read_files("capcoal", parse_assignments(assignments)))


class _Source(NamedTuple):
    name: str  # The command-line argument.
    instances: Sequence[Instance]
    directory: StorePath | None

    def name_instance(self, index: int) -> str:
        return f"{self.name}/{index}" if len(self.instances) > 1 else self.name


class ScheduleBatch:
    """One invocation of `simyard schedule`."""

    def __init__(
        self,
        config: SearchConfig,
        player: PlayerConfig | None,
        output_format: OutputFormat,
        output_directory: StorePath | None,
    ) -> None:
        self._config, self._player = config, player
        self._output_format, self._output_directory = output_format, output_directory
        self._has_several_files = self._has_failed = self._is_interrupted = False
        self._csv_schedules: dict[str, Schedule] = {}

    def schedule_files(self, names: Sequence[str], agents_path: Path | None) -> int:
        """Schedule each file of `names`, and return the exit status.

        Among several files, an error is printed and affects only its file. Ctrl-C keeps the best
        schedule of the current search, and skips the remaining instances.
        """
        names = list(dict.fromkeys(names))
        self._has_several_files = len(names) > 1
        sources = []
        for name, directory in zip(names, self._list_directories(names), strict=True):
            try:
                sources.append(_Source(name, _read_instances(name, agents_path), directory))
            except SimyardError as error:
                self._report_error(name, error)
        try:
            for source in sources:
                try:
                    self._print_solutions(source, self._solve_source(source))
                except SimyardError as error:
                    self._report_error(source.name, error)
                if self._is_interrupted:
                    print("interrupted; kept the best schedule so far", file=sys.stderr)
                    return arguments.INTERRUPTED_EXIT_STATUS
        finally:
            if self._csv_schedules:
                sys.stdout.buffer.write(encode_schedules_csv(self._csv_schedules))
        return int(self._has_failed)

    def _list_directories(self, names: Sequence[str]) -> list[StorePath | None]:
        """Return each file's output directory. Among several, it is named after the file's stem."""
        if self._output_directory is None or not self._has_several_files:
            return [self._output_directory] * len(names)
        directories: dict[str, StorePath] = {}
        for name in names:
            directory_name = stem = Path(name).stem.strip(".") or "instance"
            count = 1
            while directory_name.casefold() in directories:
                count += 1
                directory_name = f"{stem}-{count}"
            directories[directory_name.casefold()] = self._output_directory / directory_name
        return list(directories.values())

    def _report_error(self, name: str, error: SimyardError) -> None:
        if not self._has_several_files:
            raise error
        self._has_failed = True
        print(f"error: skipped {name}: {error}", file=sys.stderr)
        if self._output_format is OutputFormat.JSON:
            self._print_json(name, {"error": str(error)})

    def _solve_source(self, source: _Source) -> list[Solution]:
        played = self._run_player(source, self._player) if self._player else []
        solutions: list[Solution] = []
        with display_progress_bar("searching", total=len(source.instances)) as update:
            for index, instance in enumerate(source.instances):
                solution = self._improve_solution(
                    instance,
                    played[index] if played else None,
                    lambda fraction: update(completed=len(solutions) + fraction),
                )
                solutions.append(solution)
                if source.directory:
                    is_single = len(source.instances) == 1
                    directory = source.directory if is_single else source.directory / str(index)
                    save_solution(source.name_instance(index), solution, directory)
                if self._is_interrupted:
                    break
        return solutions

    def _run_player(self, source: _Source, player: PlayerConfig) -> list[Solution]:
        from simyard.scheduling.solving import load_solver, solve_instances

        is_benchmark = source.name == BENCHMARK_NAME
        instances = BENCHMARK_NAME if is_benchmark else source.instances[0].model_dump()
        solver = load_solver(player.target, player.env_options | {"instances": instances})
        with display_progress_bar("playing", total=1) as update:
            solutions = solve_instances(
                solver,
                player.samples,
                self._config.seed,
                lambda fraction: update(completed=fraction),
            )
        if self._config.is_disabled and not is_benchmark and not solutions[0].schedule:
            raise OptionError(
                f"the schedule is incomplete at the time limit of {solutions[0].makespan:g};"
                " try another --player, --set time_limit, or a search budget above 0"
            )
        return solutions

    def _improve_solution(
        self, instance: Instance, played: Solution | None, on_progress: Callable[[float], object]
    ) -> Solution:
        if played and self._config.is_disabled:
            return played
        initial_schedule = played.schedule if played else None
        result = search_schedule(instance, self._config, initial_schedule, on_progress)
        self._is_interrupted = result.is_interrupted
        return result.solution

    def _print_solutions(self, source: _Source, solutions: Sequence[Solution]) -> None:
        schedules = {
            source.name_instance(index): solution.schedule
            for index, solution in enumerate(solutions)
            if solution.schedule
        }
        if self._output_format is OutputFormat.CSV:
            self._csv_schedules |= schedules
            return
        if self._output_format is OutputFormat.TABLE and self._has_several_files:
            print(f"\n{source.name}")
        if len(source.instances) == 1:
            self._print_schedule(source.name, schedules[source.name])
        else:
            self._print_summary(source.name, solutions, len(schedules))

    def _print_schedule(self, name: str, schedule: Schedule) -> None:
        if self._output_format is OutputFormat.JSON:
            self._print_json(name, schedule.model_dump())
            return
        rows = [
            (entry.task, f"{entry.start:.6g}", f"{entry.end:.6g}", ", ".join(entry.agents))
            for entry in schedule.tasks
        ]
        print_table(("task", "start", "end", "agents"), rows)
        print(f"makespan {schedule.makespan:.6g}, checked", flush=True)

    def _print_summary(self, name: str, solutions: Sequence[Solution], finished_count: int) -> None:
        makespans = [solution.makespan for solution in solutions]
        mean = statistics.fmean(makespans)
        if self._output_format is OutputFormat.JSON:
            summary = {"mean_makespan": mean, "finished": finished_count, "makespans": makespans}
            self._print_json(name, summary)
            return
        print(
            f"mean makespan {mean:.2f};"
            f" {finished_count} of {len(solutions)} finished, and were checked",
            flush=True,
        )

    def _print_json(self, name: str, content: dict[str, Any]) -> None:
        label = {"file": name} if self._has_several_files else {}
        print(json.dumps(label | content), flush=True)


def _read_instances(name: str, agents_path: Path | None) -> Sequence[Instance]:
    if name == BENCHMARK_NAME and agents_path is None:
        return dcmrta.generate_instances()
    return [read_instance(Path(name), agents_path)]
