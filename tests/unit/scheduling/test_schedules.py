"""Tests of parsing and solving user-defined instances, and of the schedule checker."""

import ast
import copy
import json
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import simyard
from simyard.cli.main import build_app
from simyard.evaluation import EvalConfig, evaluate
from simyard.scheduling import checker
from simyard.scheduling.gantt import render_gantt_chart
from simyard.scheduling.solving import load_solver, solve_instances
from simyard.targets import load_target
from tests.support.programs import ROOT

EXAMPLE_PATH = ROOT / "examples" / "site.toml"
SITE_INSTANCE = tomllib.loads(EXAMPLE_PATH.read_text())


def solve_instance(instance, target="scripted/auction"):
    [solution] = solve_instances(load_solver(target, {"instances": instance}))
    return solution


def replace_value(content, path, value):
    content = copy.deepcopy(content)
    parent = content
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return content


def run_cli(*arguments):
    return CliRunner().invoke(
        build_app(), [str(argument) for argument in arguments], catch_exceptions=False
    )


def test_schedule_command_writes_valid_schedule_and_chart(tmp_path):
    json_path = tmp_path / "site.JSON"
    json_path.write_text(json.dumps(SITE_INSTANCE), encoding="utf-8-sig")
    options = "--json", "--iterations", 100
    printed = json.loads(
        run_cli("schedule", EXAMPLE_PATH, *options, "--out", tmp_path / "out").stdout
    )
    assert printed == json.loads(run_cli("schedule", json_path, *options).stdout)
    assert printed == json.loads((tmp_path / "out" / "schedule.json").read_text())
    assert "raise the frame" in (tmp_path / "out" / "gantt.svg").read_text()
    assert run_cli("check", EXAMPLE_PATH, tmp_path / "out" / "schedule.json").stdout.startswith(
        "feasible"
    )

    invalid_path = tmp_path / "wrong_makespan.json"
    invalid_path.write_text(json.dumps(printed | {"makespan": 50}))
    assert run_cli("check", EXAMPLE_PATH, invalid_path).exit_code == 1
    with pytest.raises(simyard.SimyardError, match="non-empty directory"):
        run_cli("schedule", EXAMPLE_PATH, "--out", tmp_path / "out")


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("tasks", 0, "needs", "lift"), 5, "no team can cover task 'raise the frame': it needs 5"),
        (("tasks", 1, "duration"), -1, "task 'weld the stairs': duration: must be greater than"),
        (("tasks", 2, "needs"), {"hual": 1}, "'clear the rubble' needs .* did you mean 'haul'"),
        (("tasks", 2, "needs"), [1, 0], "task 'clear the rubble': needs: must be a valid dict"),
        (("tasks", 2, "needs"), {"haul": 0}, "task 'clear the rubble': needs: it needs nothing"),
        (("tasks", 2, "needs"), {"haul": 1.5}, "'clear the rubble': needs.haul: must be a valid"),
        (("tasks", 3, "place"), [1, float("nan")], "'set the tank': place.1: must be a finite"),
        (("tasks", 3, "place"), [1, 2, 3], "task 'set the tank': place"),
        (("tasks", 3, "name"), "mend the gate", "2 tasks are named 'mend the gate'"),
        (("tasks", 3, "name"), "a\x1b[2J", "cannot be printed"),
        (("tasks", 4, "durtion"), 1, "'mend the gate': unknown key 'durtion'; did you mean"),
        (("agents", 0, "speed"), 0, "agent 'crane': speed: must be greater than"),
        (("agents", 0, "speed"), 1e-6, "agent 'crane' would take .* to cross the map"),
        (("agents",), SITE_INSTANCE["agents"] * 17, "agents: there are 68, and the limit is 64"),
        (("tasks",), [], "tasks: "),
    ],
)
def test_invalid_instance_error_names_the_entry(path, value, message):
    with pytest.raises(simyard.OptionError, match=message):
        simyard.make("capcoal", instances=replace_value(SITE_INSTANCE, path, value))


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "not valid JSON"), ("[]", "one object"), ('{"tasks": 1, "tasks": 2}', "2 times")],
)
def test_invalid_json_file_is_rejected(tmp_path, text, message):
    path = tmp_path / "mine.json"
    path.write_text(text)
    with pytest.raises(simyard.OptionError, match=f"mine.json .*{message}"):
        simyard.make("capcoal", instances=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"instances": "dcmtra"}, "did you mean 'dcmrta'"),
        ({"instances": "dcmrta", "tasks": 10}, "tasks shapes random instances"),
        ({"wait_timeout": 1e-9}, "raise wait_timeout"),
        ({"agents": 2, "species": 3}, "2 agents cannot make 3 species"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(simyard.OptionError, match=message):
        simyard.make("capcoal", **options)


@pytest.fixture(scope="module")
def schedule():
    return solve_instance(SITE_INSTANCE).schedule.model_dump()


@pytest.mark.parametrize(
    ("path", "change", "message"),
    [
        (("makespan",), lambda time: time - 0.01, "the makespan is"),
        (("returns", "crane"), lambda time: time - 0.01, "'crane' cannot be home by"),
        (("returns",), lambda _: {}, "never returns"),
        (("tasks",), lambda tasks: tasks[1:], "is done 0 times"),
        (("tasks",), lambda tasks: tasks + tasks[:1], "is done 2 times"),
        (("tasks", 0, "task"), lambda _: "tea", "there is no task 'tea'"),
        (("tasks", 0, "end"), lambda time: time - 0.01, "takes"),
        (
            ("tasks", 0),
            lambda entry: entry | {"start": 0, "end": entry["end"] - entry["start"]},
            "cannot be at",
        ),
        (("tasks", 0, "agents"), lambda _: ["ghost"], "there is no agent 'ghost'"),
        (("tasks", 0, "agents"), lambda _: ["crane", "forklift", "fitter"], "cannot be at"),
        (("tasks", -1, "agents"), lambda names: names[:1] * 9, "its agents have"),
    ],
)
def test_checker_reports_each_violation_type(schedule, path, change, message):
    value = schedule
    for key in path:
        value = value[key]
    assert not checker.find_violations(SITE_INSTANCE, schedule)
    assert message in "\n".join(
        checker.find_violations(SITE_INSTANCE, replace_value(schedule, path, change(value)))
    )


def test_checker_tolerance_is_independent_of_makespan(schedule):
    late_schedule = replace_value(
        replace_value(schedule, ("makespan",), 1e9), ("returns", "crane"), 1e9
    )
    shortened_schedule = replace_value(
        late_schedule, ("tasks", 0, "end"), schedule["tasks"][0]["end"] - 0.01
    )
    assert (
        checker.find_violations(SITE_INSTANCE, late_schedule),
        len(checker.find_violations(SITE_INSTANCE, shortened_schedule)),
    ) == ([], 1)


def test_checker_has_no_simyard_imports():
    nodes = ast.walk(ast.parse(Path(checker.__file__).read_text()))
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports
    assert not any("simyard" in line or "from ." in line for line in imports)


@st.composite
def generate_instances(draw):
    scale, origin = draw(st.sampled_from([(1, 0), (1e-3, 0), (1e3, 5e6)]))
    positions = st.lists(
        st.integers(0, 4).map(lambda coordinate: origin + scale * coordinate),
        min_size=2,
        max_size=2,
    )
    skills = st.dictionaries(st.sampled_from("abc"), st.integers(1, 3), min_size=1)
    agent_fields = {"home": positions, "speed": st.sampled_from([0.3, 1, 7]), "skills": skills}
    agents = draw(st.lists(st.fixed_dictionaries(agent_fields), min_size=1, max_size=5))
    team = {skill: sum(agent["skills"].get(skill, 0) for agent in agents) for skill in "abc"}
    needs = st.fixed_dictionaries({skill: st.integers(0, total) for skill, total in team.items()})
    task_fields = {
        "place": positions,
        "duration": st.sampled_from([0, 0.1, 3, 500]),
        "needs": needs.filter(lambda amounts: any(amounts.values())),
    }
    return {
        "agents": agents,
        "tasks": draw(st.lists(st.fixed_dictionaries(task_fields), min_size=1, max_size=6)),
    }


@settings(max_examples=25)
@given(generate_instances())
def test_solve_returns_valid_schedules_for_generated_instances(instance):
    assert solve_instance(instance).schedule  # solve_instances() validates every schedule.
    for target in ("scripted/greedy", "random"):
        solution = solve_instance(instance, target)
        assert not solution.schedule or solution.schedule.makespan == solution.makespan


def test_gantt_chart_escapes_names():
    name = '<script>"&\N{WOMAN}\N{ZERO WIDTH JOINER}\N{WRENCH}</script>'
    instance, schedule, _ = solve_instance(
        replace_value(SITE_INSTANCE, ("agents", 0, "name"), name)
    )
    chart = ElementTree.fromstring(render_gantt_chart(instance, schedule))
    assert name in chart.itertext()
    assert not any(element.tag.endswith("script") for element in chart.iter())


def test_dcmrta_schedule_makespans_match_evaluation():
    solutions = solve_instances(load_solver("scripted/greedy", {"instances": "dcmrta"}))
    target = load_target("scripted/greedy", "capcoal", {"instances": "dcmrta"})
    reported = evaluate(target, EvalConfig(episodes=50)).metrics["makespan"].mean
    assert all(solution.schedule for solution in solutions)
    assert sum(solution.makespan for solution in solutions) / 50 == pytest.approx(reported)


@pytest.mark.parametrize("options", [{}, {"skills": 5, "species": 5, "agents": 15, "max_need": 2}])
def test_auction_has_lower_makespan_than_greedy(options):
    def evaluate_makespan(script):
        target = load_target(f"scripted/{script}", "capcoal", options | {"tasks": 20})
        return evaluate(target, EvalConfig(episodes=8)).metrics["makespan"].mean

    assert evaluate_makespan("auction") < evaluate_makespan("greedy") < 100
