"""Converts Gymnasium spaces to trees whose leaves are bounded array spaces."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from typing import TypeAlias

    Array: TypeAlias = np.ndarray[Any, Any]
    SpaceTree: TypeAlias = "ArraySpace | dict[str, SpaceTree] | tuple[SpaceTree, ...]"
    KeyPath: TypeAlias = tuple[str | int, ...]

_WIRE_DTYPES = ("bool", "uint8", "int32", "int64", "float32", "float64")


@dataclass(frozen=True)
class ArraySpace:
    """The bounds and dtype of one fixed-shape array."""

    low: Array  # float64, with the values' shape
    high: Array
    dtype: np.dtype[Any]

    @classmethod
    def from_bounds(cls, low: Any, high: Any, shape: Sequence[int], dtype: Any) -> ArraySpace:
        """Create a space by broadcasting `low` and `high` to `shape`."""
        low, high = (np.broadcast_to(compress_bounds(bound), shape) for bound in (low, high))
        return cls(low, high, np.dtype(dtype))


def compress_bounds(bounds: Any) -> Array:
    """Return `bounds` as float64: a scalar if they are all equal, as those of an image are."""
    array = np.asarray(bounds)
    if array.size and array.min() == array.max():
        array = np.asarray(array.flat[0])
    return array.astype(float)


def parse_space(space: Any, ignored_keys: Container[str] = ()) -> SpaceTree:
    """Convert a Gymnasium `space` to a tree, omitting the Dict keys in `ignored_keys`."""
    class_names = {base.__name__ for base in type(space).__mro__}
    start = getattr(space, "start", 0)
    if "Box" in class_names:
        return ArraySpace.from_bounds(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in class_names:
        return ArraySpace.from_bounds(start, start + space.n - 1, (), space.dtype)
    if "MultiDiscrete" in class_names:
        return ArraySpace.from_bounds(start, start + space.nvec - 1, space.shape, space.dtype)
    if "MultiBinary" in class_names:
        return ArraySpace.from_bounds(0, 1, space.shape, space.dtype)
    if "Dict" in class_names:
        return {
            key: parse_space(subspace, ignored_keys)
            for key, subspace in space.spaces.items()
            if key not in ignored_keys
        }
    if "Tuple" in class_names:
        return tuple(parse_space(subspace, ignored_keys) for subspace in space.spaces)
    raise TypeError(
        f"a {type(space).__name__} space is not an array of fixed shape; wrap the env to change it,"
        " or list its key under `ignore`"
    )


def iterate_leaves(root: SpaceTree, path: KeyPath = ()) -> Iterator[tuple[KeyPath, ArraySpace]]:
    """Yield the key path and the space of each leaf under `root`, depth first."""
    if isinstance(root, ArraySpace):
        yield path, root
    else:
        children = root.items() if isinstance(root, dict) else enumerate(root)
        for key, subspace in children:
            yield from iterate_leaves(subspace, (*path, key))


def get_by_path(value: Any, path: KeyPath) -> Any:
    """Return the element at `path` in the nested `value`."""
    for key in path:
        value = value[key]
    return value


def get_wire_dtype(dtype: np.dtype[Any]) -> str:
    """Return the name of the narrowest wire dtype to which `dtype` casts safely."""
    return next(name for name in _WIRE_DTYPES if np.can_cast(dtype, name))


def get_agent_slice(agent_index: int, leaf: ArraySpace) -> tuple[int | slice, ...]:
    """Return the index of one agent's values in the padded array of all agents."""
    return (agent_index, *(slice(extent) for extent in leaf.low.shape))


def stack_spaces(name: str, agent_spaces: Sequence[ArraySpace | None]) -> ArraySpace:
    """Stack the agents' spaces to [agents, ...], padding smaller or missing ones with zeros."""
    present_spaces = [space for space in agent_spaces if space]
    if len({space.low.ndim for space in present_spaces}) > 1:
        raise TypeError(f"the agents' spaces for {name!r} have different numbers of axes")
    shape = (len(agent_spaces), *map(max, zip(*(space.low.shape for space in present_spaces))))
    low, high = np.zeros(shape), np.zeros(shape)
    for agent_index, space in enumerate(agent_spaces):
        if space:
            agent_slice = get_agent_slice(agent_index, space)
            low[agent_slice], high[agent_slice] = space.low, space.high
    return ArraySpace(low, high, np.result_type(*(space.dtype for space in present_spaces)))
