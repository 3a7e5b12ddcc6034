"""Metric declarations: their lookup, and that they match what each simulator emits."""

import pytest

from simyard import OptionError, simulators
from simyard.envs.local import build_env_spec
from simyard.envs.python.worker.info_metrics import InfoMetrics
from simyard.errors import PluginError
from simyard.metrics import EPISODE_METRICS, Metric, MetricCatalog, get_declared_metrics
from simyard.registry import ENVS

# For each simulator, envs and options that together enable every metric.
ENVS_WITH_ALL_METRICS = {
    "battle": [("battle/MMM2", {"behaviours": True, "opponent": "agent"})],
    "capcoal": [("capcoal", {})],
    "delivcoal": [("delivcoal", {})],
    "moba": [("moba/1v1", {}), ("moba/5v5", {})],
    "snake": [("snake", {"diagnostics": True})],
}
SPEED = Metric("Speed", "m/s", "The mean speed.")


@pytest.mark.parametrize("name", simulators.SIMULATORS)
def test_simulator_declares_exactly_the_metrics_that_it_emits(name):
    specs = [build_env_spec(*arguments) for arguments in ENVS_WITH_ALL_METRICS[name]]
    fields = {key: field for spec in specs for key, field in spec.episode_metrics.items()}
    catalog = simulators.get_metric_catalog(specs[0].env_id)

    for key, field in fields.items():
        metric = catalog.get_metric(key)
        assert metric.unit, key
        assert metric.definition.endswith("."), key
        assert metric.is_percentage or field.dtype != bool, key
    for key, metric in get_declared_metrics(simulators.SIMULATORS[name]).items():
        assert any(map(MetricCatalog({key: metric}).find_metric, fields)), key
    assert len({catalog.get_metric(key).label for key in fields}) == len(fields)


def test_wildcard_text_enters_label_and_definition():
    metric = simulators.get_metric_catalog("battle/MMM2").get_metric("healing_to_siege_tank")
    assert metric.label == "Healing to siege tank"
    assert metric.definition.endswith("type siege tank.")


@pytest.mark.parametrize(
    ("name", "expected_label"),
    [("x_position", "X position"), ("loss/KL_penalty", "KL penalty (loss)"), ("_", "'_'")],
)
def test_undeclared_metric_gets_label_from_its_name(name, expected_label):
    assert MetricCatalog({}).get_metric(name) == Metric(expected_label, "", "")


@pytest.mark.parametrize(
    ("env_id", "names", "selection_name", "expected_name"),
    [
        ("battle/3m", ["return", "won", "score"], "return", "won"),
        ("battle/3m", ["return", "won", "score"], "score", "score"),
        ("snake", ["return", "won", "score"], "return", "score"),
        ("gymnasium/CartPole-v1", ["return", "length"], "return", "return"),
    ],
)
def test_main_metric_is_selection_metric_or_declared(env_id, names, selection_name, expected_name):
    catalog = simulators.get_metric_catalog(env_id)
    assert catalog.select_main_name(names, selection_name) == expected_name


def test_info_metrics_are_described_under_worker_names():
    kinds = {"is_success": "flag", "cost": "number", "length": "number", "debug": "ignore"}
    catalog = simulators.get_metric_catalog("gymnasium/Any-v0", {"info_metrics": kinds})
    assert catalog.declarations.keys() - EPISODE_METRICS.keys() == set(
        InfoMetrics(kinds, "").dtypes
    )
    assert catalog.get_metric("is_success").is_percentage


def test_subclass_adds_to_and_overrides_base_declarations():
    base_class = type("Base", (), {"METRIC_DEFINITIONS": {"a": SPEED, "b": SPEED}})
    override = Metric("Other", "%", "Another metric.")
    subclass = type("Subclass", (base_class,), {"METRIC_DEFINITIONS": {"b": override}})
    assert get_declared_metrics(subclass()) == {"a": SPEED, "b": override}


def test_plugin_env_factory_declares_its_metrics(monkeypatch):
    def create_env():
        raise AssertionError("a lookup must not create the env")

    create_env.METRIC_DEFINITIONS = {"speed": SPEED}
    monkeypatch.setitem(ENVS._entries, "racer", create_env)
    catalog = simulators.get_metric_catalog("racer", {"info_metrics": {"speed": "number"}})
    assert catalog.get_metric("speed") == SPEED


def test_invalid_declarations_are_refused():
    with pytest.raises(PluginError, match=r"Racer\.METRIC_DEFINITIONS"):
        ENVS.add_entry("racer", type("Racer", (), {"METRIC_DEFINITIONS": {"speed": "Speed"}}))
    with pytest.raises(OptionError, match="definition"):
        Metric("Speed", "m/s", "Two\nlines.")
