"""The label, unit and definition of a metric, which reports and the command line display.

A simulator, a plug-in env, a policy or an algorithm declares the metrics that it computes in an
attribute `METRIC_DEFINITIONS`, a dict from each name to its `Metric`. A subclass adds to those of
its base classes.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from simyard.errors import OptionError, PluginError

PERCENT = "%"
"""The unit of a fraction from 0 to 1, which is displayed as a percentage."""
WILDCARD = "*"


@dataclass(frozen=True)
class Metric:
    """How one metric is displayed. The stored values and the metric's name do not depend on it.

    `label` is a short title, such as "Win rate". `unit` follows a value, such as "steps", or is
    "%" for a fraction from 0 to 1. `definition` is one sentence. `is_main` marks the episode metric
    that a report leads with, unless the recipe selects checkpoints by another.
    """

    label: str
    unit: str
    definition: str
    is_main: bool = False

    def __post_init__(self) -> None:
        for name in ("label", "unit", "definition"):
            text = getattr(self, name)
            if not isinstance(text, str) or "\n" in text:
                raise OptionError(f"a Metric's {name} must be one line of text, not {text!r:.80}")
        if not self.label.strip():
            raise OptionError("a Metric's label must not be empty")

    @property
    def is_percentage(self) -> bool:
        """Whether the values are fractions that are displayed as percentages."""
        return self.unit == PERCENT

    @property
    def title(self) -> str:
        """The label with its unit, for a chart, such as "Win rate (%)"."""
        is_unit_implied = not self.unit or self.unit in self.label.lower().split()  # "Value loss"
        return self.label if is_unit_implied else f"{self.label} ({self.unit})"

    @property
    def column_title(self) -> str:
        """The title above formatted values, which omits "%" since each value has it."""
        return self.label if self.is_percentage else self.title


EPISODE_METRICS = {
    "return": Metric(
        "Return", "reward", "The undiscounted sum of an episode's rewards, averaged over agents."
    ),
    "length": Metric("Episode length", "steps", "The number of env steps in an episode."),
    "won": Metric("Win rate", PERCENT, "The share of episodes that ended in a win.", is_main=True),
    "lost": Metric("Loss rate", PERCENT, "The share of episodes that the opposing team won."),
}
"""The episode metrics that mean the same in every env. Each env has `return` and `length`."""


@dataclass(frozen=True)
class MetricCatalog:
    """Looks up declarations by metric name.

    A key of `declarations` may contain one "*", which matches any text. That text then replaces
    each "*" in the label and the definition.
    """

    declarations: Mapping[str, Metric]

    def get_metric(self, name: str, is_boolean: bool = False) -> Metric:
        """Return the declaration of `name`. Without one, derive a label from the name.

        The mean of an undeclared metric is a percentage if its values are boolean.
        """
        return self.find_metric(name) or Metric(
            derive_label(name), PERCENT if is_boolean else "", ""
        )

    def find_metric(self, name: str) -> Metric | None:
        """Return the declaration of `name`, or None if it has none."""
        if name in self.declarations:
            return self.declarations[name]
        for key, metric in self.declarations.items():
            prefix, wildcard, suffix = key.partition(WILDCARD)
            match = wildcard and re.fullmatch(f"{re.escape(prefix)}(.+){re.escape(suffix)}", name)
            if match:
                text = match[1].replace("_", " ")
                return replace(
                    metric,
                    label=metric.label.replace(WILDCARD, text),
                    definition=metric.definition.replace(WILDCARD, text),
                )
        return None

    def select_main_name(self, names: Collection[str], selection_name: str = "return") -> str:
        """Return which of the episode metrics `names` a report leads with.

        That is `selection_name`, the recipe's `checkpoints.metric`, unless it is the default
        "return" and one of `names` is declared as the main metric. An env's own main metric
        takes precedence over "won".
        """
        if selection_name != "return" and selection_name in names:
            return selection_name
        main_names = [name for name in names if self.get_metric(name).is_main]
        return min(main_names, key=lambda name: name == "won", default="return")


def get_declared_metrics(owner: object) -> dict[str, Metric]:
    """Return the `METRIC_DEFINITIONS` of a class, an instance or a function, and of its bases.

    Raises PluginError if one of them is not a mapping from names to `Metric` objects.
    """
    owner_class = owner if isinstance(owner, type) else type(owner)
    declarations: dict[str, Metric] = {}
    for source in (*reversed(owner_class.__mro__), owner):
        metrics = getattr(source, "__dict__", {}).get("METRIC_DEFINITIONS", {})
        if not isinstance(metrics, Mapping) or not all(
            isinstance(name, str) and isinstance(metric, Metric) for name, metric in metrics.items()
        ):
            owner_name = getattr(source, "__name__", owner_class.__name__)
            raise PluginError(
                f"{owner_name}.METRIC_DEFINITIONS must be a dict"
                f" from names to simyard.metrics.Metric objects, not {metrics!r:.80}"
            )
        declarations |= metrics
    return declarations


def derive_label(name: str) -> str:
    """Turn a name such as "loss/mean_ratio" into "Mean ratio (loss)"."""
    group, _, base_name = name.rpartition("/")
    words = " ".join(base_name.replace("_", " ").split()) or repr(name)
    label = words[0].upper() + words[1:]
    return f"{label} ({' '.join(group.replace('_', ' ').split())})" if group else label
