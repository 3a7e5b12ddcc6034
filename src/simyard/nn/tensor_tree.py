"""Operations on every tensor in nested dicts, lists, tuples, named tuples and dataclasses."""

from collections.abc import Callable, Iterable
from dataclasses import is_dataclass
from typing import Any, cast

from torch import Tensor


def map_tensors[Tree](transform: Callable[[Tensor], Any], tree: Tree) -> Tree:
    """Return a copy of `tree` with `transform` applied to each tensor. Other leaves are kept."""
    mapped: Any = tree
    if isinstance(tree, Tensor):
        mapped = transform(tree)
    elif isinstance(tree, dict):
        mapped = {key: map_tensors(transform, value) for key, value in tree.items()}
    elif isinstance(tree, tuple | list):
        children = [map_tensors(transform, child) for child in tree]
        mapped = getattr(type(tree), "_make", type(tree))(children)
    elif is_dataclass(tree):
        mapped = cast(Any, type(tree))(**map_tensors(transform, vars(tree)))
    return cast(Tree, mapped)


def list_tensors(tree: object) -> list[Tensor]:
    """Return the tensors of `tree`, in the order in which `map_tensors` visits them."""
    tensors: list[Tensor] = []
    _append_tensors([tree], tensors)
    return tensors


def replace_tensors[Tree](tree: Tree, tensors: Iterable[Any]) -> Tree:
    """Return a copy of `tree` that holds `tensors`. This inverts `list_tensors`."""
    replacements = iter(tensors)
    return map_tensors(lambda _: next(replacements), tree)


def copy_tensors_(destination: object, source: object) -> None:
    """Copy each tensor of `source` into the matching tensor of `destination`."""
    for target, tensor in zip(list_tensors(destination), list_tensors(source), strict=True):
        target.copy_(tensor)


def _append_tensors(children: Iterable[object], tensors: list[Tensor]) -> None:
    for child in children:
        if isinstance(child, Tensor):
            tensors.append(child)
        elif isinstance(child, dict):
            _append_tensors(child.values(), tensors)
        elif isinstance(child, tuple | list):
            _append_tensors(child, tensors)
        elif is_dataclass(child):
            _append_tensors(vars(child).values(), tensors)
