"""Evaluation of trained allocation policies: inherited env options, overrides and results."""

import pytest

import simyard
from simyard.evaluation import EvalConfig, evaluate
from simyard.scheduling.solving import load_solver, solve_instances
from simyard.targets import load_target
from tests.support.training import run_training
from tests.unit.scheduling.test_schedules import SITE_INSTANCE


@pytest.fixture(scope="module")
def gated_run(tmp_path_factory):
    return str(run_training(tmp_path_factory.mktemp("gated"), "hatt-gate"))


def evaluate_means(target, **options):
    result = evaluate(load_target(target, None, options), EvalConfig(episodes=4, greedy=False))
    return {name: estimate.mean for name, estimate in result.metrics.items()}


def test_evaluation_inherits_training_mode(gated_run, tmp_path):
    assert load_target(gated_run, None, {}).spec.options["reconfiguration"] == "hierarchical"
    assert evaluate_means(gated_run)["learned_open_rate"] > 0
    run = run_training(tmp_path, "hatt", env_options={"reconfiguration": "legacy"})
    assert evaluate_means(str(run))["open_rate"] == 1


def test_gated_checkpoint_supports_every_gate_override(gated_run):
    either, event, opened, closed = (
        evaluate_means(gated_run, gate_override=override)
        for override in ("event_or_learned", "event", "force_open", "force_closed")
    )
    assert either["learned_open_rate"] > 0 == event["learned_open_rate"]
    assert either["event_open_rate"] == event["event_open_rate"] == opened["open_rate"] == 1
    assert closed["open_rate"] == closed["mandatory_open_rate"]


def test_gate_override_without_gate_is_rejected(tmp_path):
    run = str(run_training(tmp_path, "hatt"))
    with pytest.raises(simyard.OptionError, match="no gate to override"):
        load_target(run, None, {"gate_override": "event"})
    with pytest.raises(simyard.OptionError, match=r"does not fit .* gate\."):
        load_target(run, None, {"gate_override": "event", "reconfiguration": "hierarchical"})


def test_makespan_of_user_instance_does_not_increase_with_sample_count(tmp_path):
    solver = load_solver(str(run_training(tmp_path, "hatt-capcoal")), {"instances": SITE_INSTANCE})
    [few], [many] = solve_instances(solver, samples=512), solve_instances(solver, samples=600)
    assert many.schedule.makespan <= few.schedule.makespan < 70


@pytest.mark.parametrize("name", ["hatt", "hatt-gate"])
def test_pretrained_policy_generalizes_to_triple_team_size(name):
    assert evaluate_means(f"pretrained/{name}", agents=18, tasks=30)["completion"] > 0.9


def test_pretrained_policy_beats_published_dcmrta_makespan():
    solutions = solve_instances(load_solver("pretrained/hatt-capcoal", {"instances": "dcmrta"}))
    assert sum(solution.makespan for solution in solutions) / 50 < 34.83
