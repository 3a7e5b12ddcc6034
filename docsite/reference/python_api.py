"""The reference of the public Python API, from the signatures and docstrings in the source."""

from collections.abc import Iterator
from typing import Any

import griffe

import simyard
from docsite import ROOT
from docsite.reference.markup import (
    escape_text,
    format_code,
    format_code_block,
    format_paragraphs,
    format_table,
)

SOURCE_DIRECTORIES = {"simyard": ROOT / "src", "simyard_learner": ROOT / "services/learner"}
MAX_SIGNATURE_WIDTH = 72  # characters; a longer signature has one line for each parameter
INTRODUCTION = """\
This page lists the public names by their import paths. Other modules are internal, and can change
in any release."""
SECTIONS = {
    "Envs": (
        "simyard.make",
        "simyard.env_ids",
        "simyard.VectorEnv",
        "simyard.Step",
        "simyard.EnvSpec",
        "simyard.specs.Field",
    ),
    "Adapters": (
        "simyard.gymnasium.Env",
        "simyard.gymnasium.Batch",
        "simyard.pettingzoo.parallel_env",
        "simyard.pettingzoo.TeamEnv",
        "simyard.sb3.VecEnv",
        "simyard.torchrl.Env",
        "simyard.smac.StarCraft2Env",
        "simyard.smac.StarCraftCapabilityEnvWrapper",
    ),
    "Training": ("simyard_learner.train", "simyard_learner.TrainingResult"),
    "Evaluation": (
        "simyard.evaluate",
        "simyard.AgentBatch",
        "simyard.statistics.intervals.Evaluation",
        "simyard.statistics.intervals.Estimate",
        "simyard.wire.served.ServedPolicy",
        "simyard.search.Search",
    ),
    "Stored files": (
        "simyard.store.StorePath",
        "simyard.runs.Run",
        "simyard.targets.checkpoint_file",
        "simyard.checkpoints.Checkpoint",
        "simyard.datasets.Dataset",
    ),
    "Plug-ins": (
        "simyard.plugins.load_plugin",
        "simyard.registry.Registry",
        "simyard.registry.ENVS",
        "simyard.metrics.Metric",
        "simyard.policies.POLICIES",
        "simyard.policies.PolicySettings",
        "simyard.policies.Policy",
        "simyard.policies.PolicyInput",
        "simyard.policies.PolicyOutput",
        "simyard.policies.action_heads.ActionHeads",
        "simyard_learner.algorithms.base.ALGORITHMS",
        "simyard_learner.algorithms.base.AlgorithmSettings",
        "simyard_learner.algorithms.base.Algorithm",
        "simyard_learner.algorithms.base.AlgorithmContext",
        "simyard_learner.algorithms.base.TrainingState",
        "simyard_learner.data.rollout.Rollout",
        "simyard.simulators.Simulator",
    ),
}
# The public members of the classes that also have internal ones. An adapter's methods are those of
# its library's interface.
PUBLIC_MEMBERS = {
    **dict.fromkeys(SECTIONS["Adapters"], ()),
    "simyard.VectorEnv": (
        *("spec", "num_envs", "reset", "step", "send", "receive", "sample_actions", "snapshot"),
        *("restore", "render", "draw", "keep_final_frames", "render_final", "draw_final", "close"),
    ),
    "simyard.metrics.Metric": (),
    "simyard.store.StorePath": ("from_location",),
    "simyard.runs.Run": (
        *("open", "read_metadata", "read_history", "read_test_curve", "list_updates"),
        *("get_best_update", "get_checkpoint_path"),
    ),
    "simyard.registry.Registry": ("register", "add_entry"),
}
INTERNAL_CONSTRUCTORS = ("simyard.VectorEnv", "simyard.registry.Registry", "simyard.runs.Run")


def iter_blocks() -> Iterator[str]:
    """Yield each object of SECTIONS, and then the errors.

    Raises ValueError if an object or a method has no docstring, or if a name in `simyard.__all__`
    is not listed.
    """
    loader = griffe.GriffeLoader(search_paths=list(SOURCE_DIRECTORIES.values()))
    for package_name in SOURCE_DIRECTORIES:
        loader.load(package_name)
    objects = loader.modules_collection
    errors = objects["simyard.errors"].classes
    listed_paths = [path for paths in SECTIONS.values() for path in paths]
    for name in simyard.__all__:
        if name not in errors and f"simyard.{name}" not in listed_paths:
            raise ValueError(f"simyard.{name} is public, but is not in SECTIONS")

    yield "# Python API"
    yield INTRODUCTION
    for title, paths in SECTIONS.items():
        yield f"## {title}"
        for path in paths:
            yield from _iter_object_blocks(path, objects[path])
    yield "## Errors"
    yield "These classes are in `simyard.errors`, and most are also attributes of `simyard`."
    error_rows = [
        (
            format_code(name),
            ", ".join(format_code(str(base)) for base in error.bases),
            escape_text(_get_docstring(error)),
        )
        for name, error in errors.items()
    ]
    yield format_table(("Error", "Base classes", "Cause"), error_rows)


def _iter_object_blocks(path: str, item: Any) -> Iterator[str]:
    yield f"### {path}"
    if item.is_function:
        yield _format_signature(item.name, item)
    has_constructor = item.is_class and path not in INTERNAL_CONSTRUCTORS
    constructor = item.members.get("__init__") if has_constructor else None
    if constructor and constructor.lineno:  # A dataclass's generated constructor has no line.
        yield _format_signature(item.name, constructor)
    yield format_paragraphs(_get_docstring(item))
    if constructor and constructor.docstring:
        yield format_paragraphs(constructor.docstring.value)
    if not item.is_class:
        return
    public_names = [name for name, member in item.members.items() if _is_public(member)]
    members = [item.members[name] for name in PUBLIC_MEMBERS.get(path, public_names)]
    attribute_rows = [
        (
            format_code(member.name),
            format_code(str(member.annotation)) if member.annotation else "",
            escape_text(member.docstring.value) if member.docstring else "",
        )
        for member in members
        if member.is_attribute
    ]
    yield format_table(("Attribute", "Type", "Description"), attribute_rows)
    for method in members:
        if method.is_function:
            yield f"#### `{item.name}.{method.name}`"
            yield _format_signature(method.name, method)
            yield format_paragraphs(_get_docstring(method))


def _is_public(member: Any) -> bool:
    """Return whether a class member is public. What only `__init__` assigns needs a docstring."""
    if member.name.startswith("_"):
        return member.name == "__call__"
    constructor = member.parent.members.get("__init__")
    if constructor and constructor.lineno and member.is_attribute and not member.docstring:
        return not constructor.lineno <= member.lineno <= constructor.endlineno
    return True


def _get_docstring(item: Any) -> str:
    if not item.docstring:
        raise ValueError(f"{item.canonical_path} is public, but has no docstring")
    return item.docstring.value


def _format_signature(name: str, function: Any) -> str:
    """Return a code block with the signature of `function`, as a caller of `name` sees it."""
    kinds = griffe.ParameterKind
    parameters, is_keyword_only = [], False
    for parameter in function.parameters:
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind is kinds.keyword_only and not is_keyword_only:
            parameters.append("*")
        is_keyword_only = parameter.kind in (kinds.keyword_only, kinds.var_positional)
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(parameter.kind, "")
        text = f"{stars}{parameter.name}: {parameter.annotation}"
        default = None if stars else parameter.default
        if isinstance(default, griffe.ExprName):  # A constant's value says more than its name.
            default = function.modules_collection[default.canonical_path].value
        parameters.append(f"{text} = {default}" if default else text)
    result = "" if function.name == "__init__" else f" -> {function.returns}"
    lines = [f"{name}({', '.join(parameters)}){result}"]
    if len(lines[0]) > MAX_SIGNATURE_WIDTH:
        lines = [f"{name}(", *(f"    {text}," for text in parameters), f"){result}"]
    return format_code_block("py3", lines)  # highlighted, but not tested as an example
