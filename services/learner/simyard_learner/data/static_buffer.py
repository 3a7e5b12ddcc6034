"""Keeps data that is recomputed in each update at fixed addresses, as a CUDA graph requires."""

from torch import Tensor

from simyard.nn.tensor_tree import copy_tensors_, map_tensors


class StaticBuffer[Tree]:
    """Holds a copy of a tree of tensors, whose shapes never change."""

    def __init__(self) -> None:
        self._tree: Tree | None = None

    def store_tensors(self, tree: Tree) -> Tree:
        """Return a copy of `tree`, which overwrites the previous call's result."""
        if self._tree is None:
            self._tree = map_tensors(Tensor.clone, tree)
        else:
            copy_tensors_(self._tree, tree)
        return self._tree
